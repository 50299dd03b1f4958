//! A private CA.

use std::path::Path;

use super::{finish, need};

/// Writes a new CA's `ca.pem`, and the `server.pem` and `server.key` that it signs for 127.0.0.1.
pub async fn make_certificates(folder: &Path) {
    need("openssl");
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let server = "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    std::fs::create_dir_all(folder).unwrap();
    for rest in ["-subj /CN=ca -keyout ca.key -out ca.pem", server] {
        let mut openssl = tokio::process::Command::new("openssl");
        openssl.args(new.split(' ').chain(rest.split(' '))).current_dir(folder);
        finish(&mut openssl, b"").await.success();
    }
}
