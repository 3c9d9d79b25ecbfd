//! An application behind TLS.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::counts;
use crate::site::Site;
use crate::support::{Certificates, Process, Project};

/// Returns the port at which it takes TLS and hands the plain text on to the site.
fn put_in_front(site: &Site, certificates: &Certificates, runtime: &Runtime) -> u16 {
    cacheopsd::internals::store::install_tls_provider();
    let chain = vec![CertificateDer::from_pem_file(&certificates.certificate).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let (tls, behind) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(config)), site.url("").replace("http://", ""));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (handshake, behind) = (tls.accept(client), behind.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(behind).await?)
                    .await
            });
        }
    });
    port
}

#[test]
fn with_tool_openssl_requests_go_only_to_a_server_with_a_trusted_certificate_for_its_name() {
    let (site, runtime) = (Site::start(), Runtime::new().unwrap());
    let (right, misnamed) = (Certificates::generate(), Certificates::for_names("DNS:elsewhere.test"));
    let warm = |served: &Certificates, trusted: &Certificates| {
        let port = put_in_front(&site, served, &runtime);
        let cache = format!(
            "[caches.product]\nkey = 'product:{{id}}'\nfill_url = 'https://127.0.0.1:{port}/products/{{id}}'\n\
             fill_headers.Authorization = 'hunter2'"
        );
        let project = Project::new(&site.redis.url(), &cache);
        project.job("warmup", "kind = 'warmup'\ncache = 'product'");
        let mut run = project.command(&["run", "warmup", "--json", "--ids", "-"]);
        run.env("SSL_CERT_FILE", &trusted.ca).env_remove("SSL_CERT_DIR");
        Process::spawn_with_input(&mut run, b"1\n2\n3\n").wait()
    };
    for (served, why) in [(&right, "invalid peer certificate"), (&misnamed, "not valid for name")] {
        let said = warm(served, &misnamed).expect_code(1).text();
        assert!(said.contains(why) && !said.contains("hunter2"), "{said}");
    }
    assert!(site.requests().is_empty());
    assert_eq!(counts(&warm(&right, &right).success().json()), [3, 0, 0, 0]);
    assert_eq!(site.requests()[0].headers["authorization"], "hunter2");
}
