//! Doing TLS for a client library that cannot do it as we need.
//!
//! We connect to the server ourselves. The library talks to us in the clear, over a Unix socket that takes
//! one connection, and only from this process. That socket is the *entrance* of the *tunnel*.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy, copy_buf};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::{Cause, Login, TlsMode};
use crate::store::{Tls, Trust};

const POSTGRES_TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Entrance {
    /// What the library is given as its socket. For PostgreSQL that is the socket's folder.
    pub place: String,
    listener: UnixListener,
    _folder: Option<TempDir>,
}

impl Entrance {
    /// In Linux's abstract namespace, which needs no writable folder.
    pub fn without_a_file(postgres_port: Option<u16>) -> Result<Self, Cause> {
        Self::at(format!("\0cacheopsd-{:032x}", fastrand::u128(..)), postgres_port, None)
    }

    /// For a library that takes nothing but a path.
    fn in_a_temporary_folder(postgres_port: u16) -> Result<Self, Cause> {
        let folder = tempfile::Builder::new()
            .prefix("cacheopsd-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let folder =
            folder.map_err(|error| Cause::Tls(format!("no socket in the temporary folder: {error}")))?;
        Self::at(folder.path().to_string_lossy().into_owned(), Some(postgres_port), Some(folder))
    }

    fn at(place: String, postgres_port: Option<u16>, _folder: Option<TempDir>) -> Result<Self, Cause> {
        let socket = postgres_port.map_or(place.clone(), |port| format!("{place}/.s.PGSQL.{port}"));
        let listener = UnixListener::bind(socket).map_err(|error| Cause::Tls(error.to_string()))?;
        Ok(Self { place, listener, _folder })
    }

    /// Another process that got in would speak with our client certificate.
    pub async fn accept(self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if stream.peer_cred()?.pid().is_some_and(|pid| pid as u32 == std::process::id()) {
                return Ok(stream);
            }
        }
    }
}

/// `client` is the files of a certificate and its key.
pub(super) fn tls(
    mode: TlsMode,
    authority: Option<&Path>,
    client: Option<(&Path, &Path)>,
) -> Result<Tls, Cause> {
    let read =
        |file: &Path| std::fs::read(file).map_err(|error| Cause::Tls(format!("{}: {error}", file.display())));
    let client = client.map(|(certificate, key)| Ok::<_, Cause>((read(certificate)?, read(key)?)));
    let authority = authority.map(read).transpose()?;
    let trust = match &authority {
        _ if mode < TlsMode::CheckAuthority => Trust::Anyone,
        Some(pem) if mode == TlsMode::CheckAuthority => Trust::NamedForAnyHost(pem),
        Some(pem) => Trust::Named(pem),
        None => Trust::System,
    };
    Tls::new(trust, client.transpose()?, None).map_err(|why| Cause::Tls(why.into()))
}

pub(super) async fn dial(address: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((address, port)).await?;
    stream.set_nodelay(true).map(|()| stream)
}

/// A connection on which PostgreSQL awaits the TLS handshake. `None` if the server has no TLS.
pub(super) async fn dial_postgres(address: &str, port: u16) -> io::Result<Option<TcpStream>> {
    let mut server = dial(address, port).await?;
    server.write_all(&POSTGRES_TLS_REQUEST).await?;
    Ok((server.read_u8().await? == b'S').then_some(server))
}

/// Until either side closes.
pub(super) async fn relay(library: UnixStream, server: impl AsyncRead + AsyncWrite) {
    let ((mut from_library, mut to_library), (from_server, mut to_server)) =
        (library.into_split(), tokio::io::split(server));
    let mut from_server = BufReader::with_capacity(BUFFER_BYTES, from_server);
    tokio::select! {
        _ = copy(&mut from_library, &mut to_server) => {}
        _ = copy_buf(&mut from_server, &mut to_library) => {}
    }
}

impl Login {
    /// The host to give a PostgreSQL client that has no TLS, and the tunnel behind it if one is needed.
    pub async fn postgres_host(&self) -> Result<(String, Option<AbortOnDropHandle<()>>), Cause> {
        let dialled = match (&self.socket, self.tls) {
            (Some(folder), _) => return Ok((folder.to_string_lossy().into_owned(), None)),
            (None, TlsMode::Off) => Ok(None),
            (None, _) => dial_postgres(&self.address, self.port).await,
        };
        let server = match dialled.map_err(|error| Cause::Unreachable(error.to_string()))? {
            Some(server) => server,
            None if self.tls <= TlsMode::IfOffered => return Ok((self.address.clone(), None)),
            None => return Err(Cause::Tls("the server does not offer it".into())),
        };
        let client = self.client.as_ref().map(|(certificate, key)| (&**certificate, &**key));
        let server = tls(self.tls, self.authority.as_deref(), client)?.connect(&self.host, server).await;
        let server = server.map_err(|error| Cause::Tls(error.to_string()))?;
        let entrance = Entrance::in_a_temporary_folder(self.port)?;
        let host = entrance.place.clone();
        let tunnel = tokio::spawn(async move {
            if let Ok(library) = entrance.accept().await {
                relay(library, server).await;
            }
        });
        Ok((host, Some(AbortOnDropHandle::new(tunnel))))
    }
}
