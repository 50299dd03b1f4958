//! How the daemon gives a supervisor its program's restrictions.
//!
//! The supervisor starts with a socket for its standard input. One message on it carries the
//! restrictions, their ruleset, and the pipe that is to be the program's standard input.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::cmsg_space;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::sandbox::Restrictions;

/// Room for five paths of the greatest length.
const MESSAGE_BYTES: usize = 32 * 1024;

pub fn sockets() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

pub fn send(
    socket: &OwnedFd,
    input: BorrowedFd,
    restrictions: &io::Result<Restrictions>,
) -> io::Result<()> {
    let message = serde_json::to_vec(&restrictions.as_ref().map_err(io::Error::to_string))?;
    let ruleset = restrictions.iter().flat_map(|restrictions| &restrictions.ruleset);
    let descriptors: Vec<_> = [input].into_iter().chain(ruleset.map(AsFd::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    net::sendmsg(socket, &[IoSlice::new(&message)], &mut attached, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns the program's standard input too.
pub fn receive(socket: impl AsFd) -> io::Result<(Restrictions, OwnedFd)> {
    let mut message = vec![0; MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    // A program that kept the ruleset could add rules to it, for the next launch.
    let flags = RecvFlags::CMSG_CLOEXEC;
    let got = net::recvmsg(socket, &mut [IoSliceMut::new(&mut message)], &mut attached, flags)?;
    let missing = || io::Error::other("its sandbox did not arrive");
    // Without this check, a ruleset that was cut off would pass for a kernel that has no Landlock.
    if got.flags.intersects(ReturnFlags::TRUNC | ReturnFlags::CTRUNC) {
        return Err(missing());
    }
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = attached.drain().next() else {
        return Err(missing());
    };
    let input = descriptors.next().ok_or_else(missing)?;
    let prepared: Result<Restrictions, String> = serde_json::from_slice(&message[..got.bytes])?;
    let mut restrictions = prepared.map_err(io::Error::other)?;
    restrictions.ruleset = descriptors.next();
    Ok((restrictions, input))
}
