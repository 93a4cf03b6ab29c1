//! Kubeconfigs that kubectl takes.

use crate::{
    process::{Ended, Process, QUICKSTART, assert_line, crds},
    world::{World, eventually},
};
use serde_json::{Value, json};
use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

/// The control plane's own kubeconfig, to be changed.
struct Setup {
    world: World,
    folder: TempDir,
    kubeconfig: Value,
}

impl Setup {
    async fn new() -> Self {
        let world = World::new().await;
        world.plane().install_crds(&crds(QUICKSTART).await).await.unwrap();
        let kubeconfig = serde_saphyr::from_str(&fs::read_to_string(world.plane().kubeconfig()).unwrap()).unwrap();
        Self { world, folder: TempDir::new().unwrap(), kubeconfig }
    }

    fn cluster(&mut self) -> &mut Value {
        &mut self.kubeconfig["clusters"][0]["cluster"]
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.to_str().unwrap().to_owned()
    }

    async fn connect(&self, variables: &[(&str, &str)]) -> Ended {
        let (path, namespace) = (self.write("kubeconfig", &self.kubeconfig.to_string()), &self.world.namespace);
        let arguments = ["explain", "--all", "-n", namespace];
        Process::spawn_with(QUICKSTART, &arguments, Some(Path::new(&path)), variables).end().await
    }
}

/// An HTTP proxy that leads to `server` whatever it is asked for. Returns its address and the requests' heads.
async fn tunnel(server: String) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (address, noted) = (listener.local_addr().unwrap().to_string(), heads.clone());
    tokio::spawn(async move {
        loop {
            let (mut client, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            noted.lock().unwrap().push(head);
            let mut server = TcpStream::connect(&server).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (address, heads)
}

#[tokio::test]
async fn a_proxy_is_used_as_by_kubectl_and_its_password_is_never_shown() {
    let mut setup = Setup::new().await;
    let server = setup.cluster()["server"].as_str().unwrap().trim_start_matches("https://").to_owned();
    let (address, heads) = tunnel(server).await;
    let proxy = format!("http://me:hunter2@{address}");
    let take_heads = || std::mem::take(&mut *heads.lock().unwrap()).concat();

    setup.connect(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", ",127.0.0.1,")]).await.success();
    assert_eq!(take_heads(), "");

    setup.cluster()["proxy-url"] = proxy.clone().into();
    setup.connect(&[("NO_PROXY", "*")]).await.success();
    assert!(take_heads().contains("Basic bWU6aHVudGVyMg=="));

    // Only the proxy knows this name.
    *setup.cluster().get_mut("proxy-url").unwrap() = Value::Null;
    setup.cluster()["server"] = "https://cluster.invalid".into();
    setup.cluster()["tls-server-name"] = "127.0.0.1".into();
    setup.connect(&[("HTTPS_PROXY", &proxy)]).await.success();
    assert!(take_heads().starts_with("CONNECT cluster.invalid:443"));

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (scheme, expected) in [("http", "through the proxy 127.0.0.1:"), ("ftp", "HTTPS_PROXY is no proxy URL")] {
        let log = setup.connect(&[("HTTPS_PROXY", &format!("{scheme}://me:hunter2@{closed}"))]).await.error();
        assert!(log.contains(expected) && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn a_list_of_kubeconfigs_may_name_missing_and_empty_files() {
    let setup = Setup::new().await;
    let without_context = setup.write("first", "{apiVersion: v1, kind: Config, current-context: \"\"}");
    let (empty, good) = (setup.write("empty", ""), setup.world.plane().kubeconfig().display());
    setup.connect(&[("KUBECONFIG", &format!("{without_context}:{empty}:{good}:{empty}.missing"))]).await.success();
}

#[tokio::test]
async fn a_token_file_may_end_in_a_line_break_and_a_missing_one_is_named() {
    let mut setup = Setup::new().await;
    let token = setup.kubeconfig["users"][0]["user"]["token"].take();
    setup.kubeconfig["users"][0]["user"] = json!({"tokenFile": "token"});
    let log = setup.connect(&[]).await.error();
    assert!(log.contains("the tokenFile") && !log.contains("exec plugin"), "{log}");
    setup.write("token", &format!("{}\n", token.as_str().unwrap()));
    setup.connect(&[]).await.success();
}

#[tokio::test]
async fn a_key_that_this_build_cannot_use_is_named() {
    let Some(openssl) = operator_tests::programs::find("openssl") else { return };
    let mut setup = Setup::new().await;
    let [ca, ca_key, certificate, key] = ["ca", "ca-key", "certificate", "key"].map(|name| setup.write(name, ""));
    let run = |line: &str| Process::spawn(&openssl, &Vec::from_iter(line.split(' ')), None);
    let new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve";
    run(&format!("{new}:P-521 -subj /CN=ca -out {ca} -keyout {ca_key}")).end().await.success();
    let for_server = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let signed =
        format!("{new}:P-256 -subj /CN=a {for_server} -CA {ca} -CAkey {ca_key} -out {certificate} -keyout {key}");
    run(&signed).end().await.success();

    let server = run(&format!("s_server -www -accept 127.0.0.1:0 -cert {certificate} -key {key}"));
    let address = async || Some(server.output().split_once("ACCEPT ")?.1.split_once('\n')?.0.to_owned());
    let address = eventually("it listens", address).await;
    *setup.cluster() = json!({"server": format!("https://{address}"), "certificate-authority": ca});
    assert_line(&setup.connect(&[]).await.error(), &["P-521", "`aws-lc-rs`"]);
}
