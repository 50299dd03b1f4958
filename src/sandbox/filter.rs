//! The seccomp filters, for what Landlock does not cover.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

type Result<T = ()> = std::result::Result<T, seccompiler::Error>;

/// A system call, and the cases in which it is refused. With no case, it always is.
type Refusal = (libc::c_long, Vec<SeccompRule>);

/// On x86-64, each call has a second number, with this bit set.
const X32: libc::c_long = 0x4000_0000;

/// Leaves only local sockets. Landlock's rules on ports would let MPTCP, Fast Open and UDP through.
pub fn forbid_network() -> Result {
    let is_remote = SeccompRule::new(vec![
        argument(0, SeccompCmpOp::Ne, libc::AF_UNIX)?,
        argument(0, SeccompCmpOp::Ne, libc::AF_NETLINK)?,
    ])?;
    refuse(vec![(libc::SYS_socket, vec![is_remote])], libc::EACCES)
}

/// Before its third version, Landlock misses the ways to empty a file without opening it to write.
/// Callers of `openat2`, whose flags a filter cannot see, fall back on `openat` after ENOSYS.
pub fn forbid_truncation() -> Result {
    let refusals = vec![
        (libc::SYS_truncate, Vec::new()),
        (libc::SYS_openat2, Vec::new()),
        (libc::SYS_openat, truncates_without_writing(2)?),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, truncates_without_writing(1)?),
    ];
    refuse(refusals, libc::ENOSYS)
}

fn truncates_without_writing(flags_at: u8) -> Result<Vec<SeccompRule>> {
    let mask = u64::from((libc::O_ACCMODE | libc::O_TRUNC).cast_unsigned());
    let case = |mode: libc::c_int| {
        let flags = argument(flags_at, SeccompCmpOp::MaskedEq(mask), mode | libc::O_TRUNC)?;
        Ok(SeccompRule::new(vec![flags])?)
    };
    [libc::O_RDONLY, libc::O_ACCMODE].into_iter().map(case).collect()
}

fn argument(position: u8, test: SeccompCmpOp, value: libc::c_int) -> Result<SeccompCondition> {
    let value = u64::from(value.cast_unsigned());
    Ok(SeccompCondition::new(position, SeccompCmpArgLen::Dword, test, value)?)
}

fn refuse(mut refusals: Vec<Refusal>, errno: libc::c_int) -> Result {
    // A ring makes the same calls, out of a filter's sight.
    refusals.push((libc::SYS_io_uring_setup, Vec::new()));
    let mut calls = BTreeMap::new();
    for (number, cases) in refusals {
        calls.insert(number | X32, cases.clone());
        calls.insert(number, cases);
    }
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        SeccompAction::Errno(errno.cast_unsigned()),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
