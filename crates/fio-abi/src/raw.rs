//! fio's structs, reached through fields that know their struct and their type.

use std::{ffi::CStr, ffi::c_char, io, marker::PhantomData, mem::MaybeUninit};

/// Where an `S` has a `T`.
pub struct Field<S, T>(usize, PhantomData<fn(S) -> T>);

impl<S, T> Field<S, T> {
    /// # Safety
    /// In the running fio, an `S` must have a `T` at `offset`.
    pub unsafe fn at(offset: usize) -> Self {
        Self(offset, PhantomData)
    }

    pub fn offset(&self) -> usize {
        self.0
    }
}

/// One of fio's structs. Access is volatile, because fio's other threads set some fields.
pub struct Struct<S>(*mut u8, PhantomData<S>);

impl<S> Struct<S> {
    /// # Safety
    /// `start` must be an `S` that outlives the result. Until its layout is confirmed, it may only
    /// be peeked at.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start, PhantomData)
    }

    pub fn start(&self) -> *mut u8 {
        self.0
    }

    pub fn get<T: Copy>(&self, field: &Field<S, T>) -> T {
        // SAFETY: the struct is live, and has this field.
        unsafe { self.0.add(field.0).cast::<T>().read_volatile() }
    }

    pub fn set<T: Copy>(&self, field: &Field<S, T>, value: T) {
        // SAFETY: as for `get`.
        unsafe { self.0.add(field.0).cast::<T>().write_volatile(value) }
    }

    /// A struct that lies within this one.
    pub fn inner<T>(&self, field: &Field<S, T>) -> Struct<T> {
        Struct(self.0.wrapping_add(field.0), PhantomData)
    }

    /// A field that is null or a string.
    pub fn text(&self, field: &Field<S, *const c_char>) -> Option<&CStr> {
        let text = self.get(field);
        // SAFETY: fio terminates its strings, and keeps them for as long as their struct.
        (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
    }

    /// A number or a pointer, or `None` if nothing is mapped where the field should be.
    pub fn peek<T: Plain>(&self, field: &Field<S, T>) -> Option<T> {
        let start = self.0.wrapping_add(field.0);
        let is_mapped = is_readable(start) && is_readable(start.wrapping_add(size_of::<T>() - 1));
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the first byte and the last are readable, and any bits are a `T`.
        is_mapped.then(|| unsafe {
            start.copy_to_nonoverlapping(value.as_mut_ptr().cast(), size_of::<T>());
            value.assume_init()
        })
    }
}

/// Any bits are a value of such a type.
pub trait Plain: Copy {}
impl Plain for u32 {}
impl Plain for i32 {}
impl<const N: usize> Plain for [u8; N] {}
impl Plain for *mut u8 {}
impl Plain for *const c_char {}

/// Has the kernel read the address, in a futex wait of no time. That takes no descriptor, and no
/// container or emulator can do without the call.
pub fn is_readable(address: *const u8) -> bool {
    let word = address.map_addr(|address| address & !(align_of::<u32>() - 1));
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    let no_time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call writes nothing, and answers a bad address with an error.
    let status =
        unsafe { libc::syscall(libc::SYS_futex, word, wait, u32::MAX, &raw const no_time) };
    let errno = io::Error::last_os_error().raw_os_error();
    status == 0 || matches!(errno, Some(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR))
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    #[test]
    fn a_peek_gives_only_what_can_be_read() {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: both pages are this test's own, and the second becomes a guard page.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let pages = libc::mmap(null_mut(), 2 * page, access, flags, -1, 0);
            assert_eq!(libc::mprotect(pages.byte_add(page), page, 0), 0);
            pages.write_bytes(0xff, page - 3);
            let peek = |start, offset| Struct::<()>::new(start).peek::<u32>(&Field::at(offset));
            assert_eq!(peek(pages.cast(), page - 4), Some(0xff));
            assert_eq!(peek(pages.cast(), page - 3), None);
            assert_eq!(peek(null_mut(), 16), None);
        }
    }
}
