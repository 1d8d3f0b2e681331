//! A network driver's own statistics, as `ethtool -S` lists them. Neither sysfs nor netlink has them.

use std::{
    collections::BTreeMap,
    io, mem,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
    ptr, slice,
};

// From linux/ethtool.h.
const GET_NAMES: u32 = 0x1b;
const GET_VALUES: u32 = 0x1d;
const STATISTICS: u32 = 1;
const NAME_LENGTH: usize = 32;

/// Enough for 100,000 names. Both of these are whole pages.
const ROOM: usize = 4 << 20;
const GUARD: usize = 64 << 10;

/// By name. It takes no privilege, and fails if the driver keeps none.
pub fn statistics(interface: &str) -> io::Result<BTreeMap<String, u64>> {
    let names = ask(interface, &[GET_NAMES, STATISTICS], NAME_LENGTH)?;
    let values = ask(interface, &[GET_VALUES], size_of::<u64>())?;
    let (names, values) = (names.chunks(NAME_LENGTH), values.chunks(size_of::<u64>()));
    if names.len() != values.len() {
        return Err(io::Error::other("the driver has changed its statistics"));
    }
    let pairs = names.zip(values).filter_map(|(name, value)| {
        // Some drivers pad their names with blanks.
        let name = name.split(|&byte| byte == 0).next()?.trim_ascii();
        let value = u64::from_ne_bytes(value.try_into().ok()?);
        Some((String::from_utf8_lossy(name).into(), value))
    });
    Ok(pairs.collect())
}

/// The kernel answers behind the request, with a count and so many items.
fn ask(interface: &str, request: &[u32], item_size: usize) -> io::Result<Vec<u8>> {
    if interface.len() >= libc::IFNAMSIZ {
        return Err(io::Error::from_raw_os_error(libc::ENODEV));
    }
    let (socket, buffer) = (UnixDatagram::unbound()?, Buffer::new()?);
    // SAFETY: zeros are an `ifreq`. The request fits in the buffer, which is ours alone, and the
    // kernel's writes stop at the guard.
    let answer = unsafe {
        let mut call = mem::zeroed::<libc::ifreq>();
        for (place, byte) in call.ifr_name.iter_mut().zip(interface.bytes()) {
            *place = byte as libc::c_char;
        }
        call.ifr_ifru.ifru_data = buffer.0.cast();
        ptr::copy_nonoverlapping(request.as_ptr(), buffer.0.cast(), request.len());
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &raw mut call) < 0 {
            return Err(io::Error::last_os_error());
        }
        &slice::from_raw_parts(buffer.0.cast::<u8>(), ROOM)[size_of_val(request)..]
    };
    let items = answer
        .split_first_chunk()
        .and_then(|(count, items)| items.get(..u32::from_ne_bytes(*count) as usize * item_size));
    Ok(items.ok_or(io::ErrorKind::InvalidData)?.into())
}

/// The kernel writes as much as the driver has, whatever room there is. So the room ends in pages
/// that cannot be written, where the call fails.
struct Buffer(*mut libc::c_void);

impl Buffer {
    fn new() -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel picks the address, and only that new mapping is changed.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), ROOM + GUARD, libc::PROT_NONE, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            let buffer = Self(start);
            match libc::mprotect(start, ROOM, libc::PROT_READ | libc::PROT_WRITE) {
                0 => Ok(buffer),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing points into it any more.
        unsafe { libc::munmap(self.0, ROOM + GUARD) };
    }
}
