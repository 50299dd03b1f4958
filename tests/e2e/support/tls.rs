//! HTTPS in front of a fake, with the certificate that `make_certificates` wrote.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Fake;

/// Returns the URL. The thread ends with the test program.
#[expect(deprecated, reason = "ring is the only TLS provider that is built")]
pub fn tls_before(fake: &Fake, folder: &Path) -> String {
    let certificate = CertificateDer::from_pem_file(folder.join("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let behind = fake.url.replace("http://", "");
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // A client that distrusts the certificate hangs up.
            let _ = pass_on(socket, config.clone(), &behind);
        }
    });
    url
}

fn pass_on(socket: TcpStream, config: Arc<ServerConfig>, behind: &str) -> io::Result<()> {
    let mut tls = BufReader::new(StreamOwned::new(ServerConnection::new(config).unwrap(), socket));
    let mut head = String::new();
    let mut length = 0;
    for line in tls.by_ref().lines() {
        let line = line?;
        if line.is_empty() {
            break;
        }
        length = line.strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
        head += &format!("{line}\r\n");
    }
    let mut plain = TcpStream::connect(behind)?;
    write!(plain, "{head}connection: close\r\n\r\n")?;
    io::copy(&mut tls.by_ref().take(length), &mut plain)?;
    io::copy(&mut plain, tls.get_mut())?;
    tls.get_mut().flush()
}
