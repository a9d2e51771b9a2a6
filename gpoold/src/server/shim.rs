//! The daemon's side of a shim's handshake.

use std::io;

use gpool_wire::handshake::{self, HEADER_LEN, Hello, VERSION, Welcome};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::Shared;
use super::peers::{Lane, Peer};
use crate::engine::Link;
use crate::registry::Refusal;

pub(super) async fn greet(mut stream: UnixStream, peer: Peer, shared: &Shared) -> io::Result<()> {
    let mut header = [0; HEADER_LEN];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; handshake::body_len(header)?];
    stream.read_exact(&mut body).await?;
    let hello: Hello = handshake::decode(&body)?;

    let socket = stream.into_std()?;
    let link = match peer.check_place().and_then(|()| peer.shim_place()) {
        Ok(place) => Link::new(socket, Some(place)),
        Err(refusal) => return Link::new(socket, None).send(&refusing(refusal), &[]),
    };
    let answer = move |shared: &Shared, peer: &Peer| {
        let (welcome, link) = match shared.caller(peer) {
            Err(refusal) => (Err(refusal), link),
            Ok(caller) if hello.version != VERSION => {
                (Err(shared.registry.lock().refuse_version(&caller, &hello)), link)
            }
            Ok(caller) if hello.only_asking => {
                (shared.registry.lock().describe(&caller, &hello), link)
            }
            Ok(caller) => match shared.registry.lock().attach(&caller, &hello, link) {
                Ok(()) => return Ok(()),
                Err((refusal, link)) => (Err(refusal), link),
            },
        };
        link.send(&welcome.unwrap_or_else(refusing), &[])
    };
    shared.blocking(peer, Lane::Arrivals, answer).await
}

fn refusing(refusal: Refusal) -> Welcome {
    Welcome { denied: refusal.denies(), ..Welcome::refusing(refusal) }
}
