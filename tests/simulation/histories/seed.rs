//! The name of one history.

use std::fmt;

#[derive(Clone, Copy, Debug)]
pub(super) struct Seed {
    /// Says which family of histories it belongs to.
    pub(super) prefix: &'static str,
    pub(super) number: u64,
    /// Where to crash: `2n` is before write or outside call `n` lands, and `2n + 1` after.
    pub(super) boundary: Option<usize>,
}

impl Seed {
    /// `None` if `text` has another prefix.
    pub(super) fn parse(prefix: &'static str, text: &str) -> Option<Self> {
        const FORM: &str = "SIMULATION_SEED is like 17, 17:5, c17 or u17:5";
        let rest = text.trim_start_matches(char::is_alphabetic);
        let (number, boundary) = rest.split_once(':').map_or((rest, None), |(number, rest)| (number, Some(rest)));
        let (number, boundary) = (number.parse().expect(FORM), boundary.map(|text| text.parse().expect(FORM)));
        (text.strip_suffix(rest) == Some(prefix)).then_some(Self { prefix, number, boundary })
    }

    /// Whether it is also run with a crash at each of its write boundaries.
    pub(super) fn is_swept(self) -> bool {
        self.number % 32 == 31
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.prefix, self.number)?;
        self.boundary.map_or(Ok(()), |boundary| write!(f, ":{boundary}"))
    }
}
