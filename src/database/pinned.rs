//! Reaching a database whose certificate is *pinned*: the very one that `sslrootcert` names.
//!
//! The usual way to make a self-signed certificate marks it as an authority, and the drivers refuse
//! an authority as a server's own certificate. They take no other check, so in that case the
//! driver goes through a tunnel.

use std::io;

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::parameters::Parameters;
use super::tunnel::{Entrance, dial, dial_postgres, relay, tls};
use super::{Cause, TlsMode};
use crate::store::Tls;

/// MySQL's request for TLS is the start of the login packet, with this bit in its second byte.
const MYSQL_TLS_BIT: u8 = 0x08;
const MYSQL_TLS_REQUEST_BYTES: usize = 32;
const MYSQL_WANTS_THE_PASSWORD: [u8; 2] = [0x01, 0x04];

pub(super) async fn connect_postgres(
    options: &PgConnectOptions,
    parameters: &Parameters,
) -> Result<PgConnection, Cause> {
    let refusal = match options.connect().await {
        Ok(connection) => return Ok(connection),
        Err(error) => error.into(),
    };
    let (tls, port) = (pinned_tls(parameters, refusal)?, options.get_port());
    let entrance = Entrance::without_a_file(Some(port))?;
    let local = options.clone().socket(&entrance.place).ssl_mode(PgSslMode::Disable);
    let tunnel = async {
        let host = options.get_host().trim_matches(['[', ']']);
        let hostaddr = parameters.for_driver.iter().find(|(name, _)| *name == "hostaddr");
        let server = dial_postgres(hostaddr.map_or(host, |(_, address)| address), port).await?;
        let server = server.ok_or_else(|| io::Error::other("the server no longer offers TLS"))?;
        let server = tls.connect(host, server).await?;
        tokio::spawn(relay(entrance.accept().await?, server));
        Ok(())
    };
    Ok(tokio::try_join!(async { tunnel.await.map_err(sqlx::Error::Io) }, local.connect())?.1)
}

pub(super) async fn connect_mysql(
    options: &MySqlConnectOptions,
    parameters: &Parameters,
) -> Result<MySqlConnection, Cause> {
    let refusal = match options.connect().await {
        Ok(connection) => return Ok(connection),
        Err(error) => error.into(),
    };
    let (tls, entrance) = (pinned_tls(parameters, refusal)?, Entrance::without_a_file(None)?);
    let local = options.clone().socket(&entrance.place).ssl_mode(MySqlSslMode::Disabled);
    let tunnel = async {
        let host = options.get_host().trim_matches(['[', ']']);
        let (mut server, mut driver) = (dial(host, options.get_port()).await?, entrance.accept().await?);
        let (number, greeting) = read_packet(&mut server).await?;
        write_packet(&mut driver, number, &greeting).await?;
        let (number, mut login) = read_packet(&mut driver).await?;
        login[1] |= MYSQL_TLS_BIT;
        write_packet(&mut server, number, &login[..MYSQL_TLS_REQUEST_BYTES]).await?;
        let mut server = tls.connect(host, server).await?;
        write_packet(&mut server, number + 1, &login).await?;
        loop {
            let (number, packet) = read_packet(&mut server).await?;
            // Over TLS the server wants the password itself. The driver would ask for a public key.
            if packet == MYSQL_WANTS_THE_PASSWORD {
                let password = format!("{}\0", parameters.password.as_deref().unwrap_or_default());
                write_packet(&mut server, number.wrapping_add(1), password.as_bytes()).await?;
                continue;
            }
            write_packet(&mut driver, number, &packet).await?;
            match packet.first() {
                Some(0x00 | 0xff) => break,
                // The server names another way to log in.
                Some(0xfe) => {
                    let (number, answer) = read_packet(&mut driver).await?;
                    write_packet(&mut server, number, &answer).await?;
                }
                _ => {}
            }
        }
        tokio::spawn(relay(driver, server));
        Ok(())
    };
    Ok(tokio::try_join!(async { tunnel.await.map_err(sqlx::Error::Io) }, local.connect())?.1)
}

/// TLS that trusts only the named certificates, unless the driver's refusal has another reason.
fn pinned_tls(parameters: &Parameters, refusal: Cause) -> Result<Tls, Cause> {
    let reasons = ["CaUsedAsEndEntity", "not valid for name"];
    let may_be_pinned =
        matches!(&refusal, Cause::Tls(why) if reasons.iter().any(|reason| why.contains(reason)));
    let Some(named) = parameters.authority.as_ref().filter(|_| may_be_pinned) else { return Err(refusal) };
    let client = parameters.client_certificate.as_deref().zip(parameters.client_key.as_deref());
    tls(TlsMode::CheckName, Some(named), client)
}

/// One of MySQL's packets: its number in the exchange, and its contents.
async fn read_packet(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let header = stream.read_u32_le().await?;
    let mut packet = vec![0; header as usize & 0xff_ffff];
    stream.read_exact(&mut packet).await?;
    Ok(((header >> 24) as u8, packet))
}

async fn write_packet(stream: &mut (impl AsyncWrite + Unpin), number: u8, packet: &[u8]) -> io::Result<()> {
    let header = u32::from(number) << 24 | packet.len() as u32;
    stream.write_all(&[&header.to_le_bytes(), packet].concat()).await?;
    stream.flush().await
}
