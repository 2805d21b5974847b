//! The mock model server behind TLS, with a certificate from a private CA.

use std::{path::Path, process::Command, sync::Arc};

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use super::*;

const CERTIFICATE_SCRIPT: &str =
    "new='openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
$new -subj /CN=authority -keyout ca.key -out ca.pem
$new -subj /CN=model -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

/// Starts a TLS proxy for `server` and returns its base URL. It prefers HTTP/2, as hosted APIs do, although `server`
/// does not support it.
async fn start_tls_proxy(server: &ModelServer, directory: &Path) -> String {
    let chain = vec![CertificateDer::from_pem_file(directory.join("tls.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(directory.join("tls.key")).unwrap();
    let config =
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let (acceptor, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let base_url = format!("https://{}/v1", listener.local_addr().unwrap());
    let upstream_address = server.get_base_url().replace("http://", "").replace("/v1", "");
    tokio::spawn(async move {
        loop {
            if let Ok(mut client) = acceptor.accept(listener.accept().await.unwrap().0).await {
                _ = tokio::io::copy_bidirectional(
                    &mut client,
                    &mut TcpStream::connect(&upstream_address).await.unwrap(),
                )
                .await;
            }
        }
    });
    base_url
}

#[tokio::test]
async fn certificate_is_verified_and_http_2_is_not_negotiated() {
    let (server, directory) =
        (ModelServer::start_server(|_| MockResponse::from_text("ok")), tempfile::tempdir().unwrap());
    assert!(
        Command::new("sh").args(["-ec", CERTIFICATE_SCRIPT]).current_dir(&directory).output().unwrap().status.success()
    );
    let settings =
        ProviderSettings { base_url: Some(start_tls_proxy(&server, directory.path()).await), ..Default::default() };
    let endpoint_with_ca_file = |file: Option<&str>| {
        let path = file.map(|file| directory.path().join(file).display().to_string());
        Endpoint::with_variables("lab", Some(&settings), &|name| path.clone().filter(|_| name == "SSL_CERT_FILE"))
    };

    let error = endpoint_with_ca_file(None).unwrap().send_request(&build_request(), &mut |_| {}).await.unwrap_err();
    assert!(matches!(&error, CallError::Blocked(text) if text.contains("SSL_CERT_FILE")), "{error:?}");
    for invalid_file in ["missing.pem", "ca.key"] {
        assert!(endpoint_with_ca_file(Some(invalid_file)).unwrap_err().to_string().contains(invalid_file));
    }
    let reply =
        endpoint_with_ca_file(Some("ca.pem")).unwrap().send_request(&build_request(), &mut |_| {}).await.unwrap();
    assert_eq!((&*reply.message.text, server.get_stats().requests), ("ok", 1));
}
