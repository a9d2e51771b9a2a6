//! The daemon's side of a shim's handshake.

use std::io;

use gpool_wire::handshake::{self, HEADER_LEN, Hello, VERSION, Welcome};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::Shared;
use crate::engine::send_welcome;

pub(super) async fn greet(mut stream: UnixStream, shared: &Shared) -> io::Result<()> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; handshake::body_len(header)?];
    stream.read_exact(&mut body).await?;
    let hello: Hello = handshake::decode(&body)?;

    let peer = stream.peer_cred().ok();
    let socket = stream.into_std()?;
    if hello.version != VERSION {
        let reason = format!(
            "this shim speaks version {}, and gpoold version {VERSION}. Upgrade and restart gpoold",
            hello.version
        );
        return send_welcome(&socket, &Welcome::refusing(reason), &[]);
    }
    let answer = move |shared: &Shared| {
        let (welcome, socket) = match shared.caller(peer) {
            Err(refusal) => (Err(refusal), socket),
            Ok(caller) if hello.only_asking => {
                (shared.registry.lock().describe(&caller, &hello.gpu_uuid), socket)
            }
            Ok(caller) => match shared.registry.lock().attach(&caller, &hello.gpu_uuid, socket) {
                Ok(()) => return Ok(()),
                Err((refusal, socket)) => (Err(refusal), socket),
            },
        };
        send_welcome(&socket, &welcome.unwrap_or_else(Welcome::refusing), &[])
    };
    shared.blocking(answer).await
}
