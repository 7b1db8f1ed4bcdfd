//! What a command says to the sandbox's proxy. The gate refuses every host, so nothing is looked up or connected to.
//! A host that it is asked about has one plain spelling, which a rule can name.

use std::sync::{Arc, LazyLock};

use threadkeep_config::HostPattern;
use threadkeep_sandbox::proxy::{Gate, Permit, Target, serve};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use url::Host;

static SERVER: LazyLock<(Runtime, TcpListener)> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    (runtime, listener)
});

struct Closed;

impl Gate for Closed {
    async fn admit(&self, target: &Target) -> Result<Permit, String> {
        let host = target.host.to_string();
        assert!(
            host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"-_.:[]".contains(&byte))
        );
        assert_eq!(Host::parse(&host).as_ref(), Ok(&target.host), "a host has two spellings");
        let rule: HostPattern = target.to_string().parse().unwrap();
        assert!(rule.matches(&target.host, target.port), "a rule for {target} does not match it");
        Err("No.".to_owned())
    }

    fn failed(&self, _: &Target, _: &str) {}
}

pub fn run(input: &[u8]) {
    let (runtime, listener) = &*SERVER;
    runtime.block_on(async {
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        // A reset leaves no port waiting, of which there would soon be too many.
        client.set_zero_linger().unwrap();
        accepted.set_zero_linger().unwrap();
        let talk = async {
            let _ = client.write_all(input).await;
            let _ = client.shutdown().await;
            let _ = client.read_to_end(&mut Vec::new()).await;
        };
        tokio::join!(serve(accepted, Arc::new(Closed)), talk);
    });
}
