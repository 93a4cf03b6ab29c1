//! Cached text, compressed against another object of its kind. Most of an object is the same in its neighbours.

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use parking_lot::Mutex;
use std::{borrow::Cow, sync::Arc};

/// Longer texts are mostly data of their own, and are kept as they are.
const LONGEST: usize = 32 << 10;

pub(super) enum Text {
    Plain(Box<str>),
    Compressed { bytes: Box<[u8]>, length: u32, sample: Arc<String> },
}

impl Text {
    pub(super) fn get(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Compressed { bytes, length, sample } => {
                let text = decompress_with_dict(bytes, *length as usize, sample.as_bytes()).ok();
                text.and_then(|text| String::from_utf8(text).ok())
                    .expect("it was compressed from text, against this sample")
                    .into()
            }
        }
    }
}

/// For the objects of one kind.
#[derive(Default)]
pub(crate) struct Compressor(Mutex<Samples>);

#[derive(Default)]
struct Samples {
    current: Arc<String>,
    /// The longest text since `current` was chosen, which is likely to have every field.
    next: String,
    count: u64,
    next_at: u64,
}

impl Compressor {
    pub(super) fn compress(&self, text: String) -> Text {
        if text.len() > LONGEST {
            return Text::Plain(text.into());
        }
        let sample = self.0.lock().sample_for(&text);
        // Copied, as shrinking the buffer would leave its tail as a hole in the heap.
        let bytes = compress_with_dict(text.as_bytes(), sample.as_bytes()).as_slice().into();
        Text::Compressed { bytes, length: text.len() as u32, sample }
    }
}

impl Samples {
    fn sample_for(&mut self, text: &str) -> Arc<String> {
        if text.len() > self.next.len() {
            text.clone_into(&mut self.next);
        }
        self.count += 1;
        // Ever less often: each sample stays in memory for as long as one object needs it.
        if self.count > self.next_at {
            (self.current, self.next_at) = (std::mem::take(&mut self.next).into(), self.count + self.count / 16);
        }
        self.current.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::HashSet;

    proptest! {
        #[test]
        fn each_text_comes_back_whatever_the_samples_were(texts in prop::collection::vec("(ab|ü|.){0,60}", 1..60)) {
            let compressor = Compressor::default();
            let kept: Vec<_> = texts.iter().map(|text| compressor.compress(text.clone())).collect();
            prop_assert_eq!(kept.iter().map(Text::get).collect::<Vec<_>>(), texts);
        }
    }

    #[test]
    fn like_texts_shrink_and_share_few_samples() {
        let (compressor, mut samples) = (Compressor::default(), Vec::new());
        let shared: String = std::iter::repeat_with(fastrand::alphanumeric).take(500).collect();
        for number in 0..10_000 {
            let Text::Compressed { bytes, sample, .. } = compressor.compress(format!("{number} {shared}")) else {
                panic!("it is plain")
            };
            assert!(bytes.len() < 50);
            samples.push(sample);
        }
        assert!(samples.iter().map(Arc::as_ptr).collect::<HashSet<_>>().len() < 150);
    }
}
