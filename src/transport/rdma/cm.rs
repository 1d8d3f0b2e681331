//! librdmacm's connection manager, and ownership of what it and libibverbs make.

use std::{
    ffi::{CStr, c_int},
    io,
    net::SocketAddr,
    ops::Deref,
    os::fd::{BorrowedFd, RawFd},
    ptr::{self, NonNull},
    slice,
};

use rustix::net::SocketAddrAny;
use verbs_sys as sys;

use super::{
    failure::{Call, Failure, Outcome},
    mtu,
};
use crate::{
    error::{CancelCheck, Context},
    transport::poll_set,
};

/// An address and a route each have this long to be resolved.
const RESOLUTION_MILLISECONDS: c_int = 2000;
/// The most that the field takes. For a receiver that is not ready it means no limit.
const RETRIES: u8 = 7;

/// Some providers fail without setting errno, and an earlier call's would then pass for the cause.
pub fn clear_errno() {
    // SAFETY: that is this thread's own variable.
    unsafe { *libc::__errno_location() = 0 };
}

/// For a call that returns -1 and sets errno.
pub fn called(call: Call, name: &str, status: impl FnOnce() -> c_int) -> Outcome<()> {
    clear_errno();
    match status() {
        0 => Ok(()),
        _ => Err(Failure::of(
            call,
            name,
            io::Error::last_os_error()
                .raw_os_error()
                .unwrap_or(libc::EIO),
        )),
    }
}

/// For a call that returns an errno. Some providers negate it.
pub fn returned(name: &str, status: c_int) -> Outcome<()> {
    match status {
        0 => Ok(()),
        errno => Err(Failure::of(Call::Other, name, errno.abs())),
    }
}

/// So that no read of it can hang.
///
/// # Safety
/// The descriptor must be open.
pub unsafe fn make_nonblocking(descriptor: RawFd) -> Outcome<()> {
    // SAFETY: the caller vouches for it.
    let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
    Ok(rustix::io::ioctl_fionbio(descriptor, true)
        .context("cannot make a descriptor non-blocking")?)
}

/// Owns an object of either library. `R` is what its destructor returns.
pub struct Object<T, R = c_int> {
    raw: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> R,
}

impl<T, R> Object<T, R> {
    /// # Safety
    /// `create` makes the call `name`, and must give null or a new object for `destroy`.
    /// Whatever the object refers to must outlive it.
    pub unsafe fn new(
        call: Call,
        name: &str,
        create: impl FnOnce() -> *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> R,
    ) -> Outcome<Self> {
        let mut raw = None;
        called(call, name, || {
            raw = NonNull::new(create());
            raw.is_none().into()
        })?;
        let raw = raw.expect("a null pointer is a failure");
        Ok(Self { raw, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.raw.as_ptr()
    }
}

impl<T, R> Deref for Object<T, R> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the object is live, and only calls on this thread change it.
        unsafe { self.raw.as_ref() }
    }
}

impl<T, R> Drop for Object<T, R> {
    fn drop(&mut self) {
        // SAFETY: `destroy` belongs to this object.
        unsafe { (self.destroy)(self.raw.as_ptr()) };
    }
}

type Channel = Object<sys::rdma_event_channel, ()>;

fn channel() -> Outcome<Channel> {
    // SAFETY: the channel refers to nothing, and its descriptor is open.
    unsafe {
        let name = "rdma_create_event_channel";
        let create = || sys::rdma_create_event_channel();
        let channel = Object::new(
            Call::CreateId,
            name,
            create,
            sys::rdma_destroy_event_channel,
        )?;
        make_nonblocking(channel.fd)?;
        Ok(channel)
    }
}

pub struct Event {
    pub kind: sys::rdma_cm_event_type,
    pub private_data: Vec<u8>,
    status: c_int,
    id: *mut sys::rdma_cm_id,
}

impl Event {
    fn name(&self) -> String {
        // SAFETY: librdmacm returns a static string for any event.
        let name = unsafe { CStr::from_ptr(sys::rdma_event_str(self.kind)) };
        name.to_string_lossy().into()
    }

    /// Its name, and its reason if it has one.
    pub fn describe(&self) -> String {
        match self.reason() {
            Some(reason) => format!("{}: {reason}", self.name()),
            None => self.name(),
        }
    }

    /// The status is a negated errno, or a reject reason of InfiniBand's connection manager.
    pub fn reason(&self) -> Option<String> {
        let words = match self.status {
            0 => return None,
            ..0 => {
                return Some(
                    io::Error::from_raw_os_error(self.status.saturating_neg()).to_string(),
                );
            }
            1 | 3 => "the peer lacks resources",
            4 => "the peer has waited too long",
            8 => "nothing listens on that port",
            10 => "the peer still has an older connection of this queue pair",
            12 => "the peer does not have that address",
            26 => "the peer cannot take the path's MTU",
            27 => "the peer cannot take that many reads",
            28 => "the program at the other end has refused or left",
            _ => "see the InfiniBand specification",
        };
        Some(format!("reject reason {}, {words}", self.status))
    }
}

/// What a socket is to TCP. It has an event channel to itself, and owns its queue pair.
pub struct Id {
    // First, so that it is gone before its channel.
    pub raw: Object<sys::rdma_cm_id>,
    channel: Channel,
}

impl Id {
    pub fn new() -> Outcome<Self> {
        let (channel, mut raw) = (channel()?, ptr::null_mut());
        // SAFETY: the id keeps its channel.
        unsafe {
            let create = || {
                sys::rdma_create_id(channel.get(), &mut raw, ptr::null_mut(), sys::RDMA_PS_TCP);
                raw
            };
            let raw = Object::new(
                Call::CreateId,
                "rdma_create_id",
                create,
                sys::rdma_destroy_id,
            )?;
            Ok(Self { raw, channel })
        }
    }

    pub fn set_tos(&self, tos: Option<u8>) -> Outcome<()> {
        self.set("rdma_set_option for tos", sys::RDMA_OPTION_ID_TOS, tos)
    }

    /// A client sets it before it resolves, and a server on each request, which does not inherit it.
    pub fn set_ack_timeout(&self, exponent: Option<u8>) -> Outcome<()> {
        let name = "rdma_set_option for ack_timeout";
        self.set(name, sys::RDMA_OPTION_ID_ACK_TIMEOUT, exponent)
    }

    fn set(&self, name: &str, option: u32, value: Option<u8>) -> Outcome<()> {
        let Some(mut value) = value else {
            return Ok(());
        };
        let (level, value) = (sys::RDMA_OPTION_ID as c_int, (&raw mut value).cast());
        // SAFETY: the id is live, and the value outlives the call.
        called(Call::Other, name, || unsafe {
            sys::rdma_set_option(self.raw.get(), level, option as c_int, value, 1)
        })
    }

    /// What the queue pair gets, once the id has a route or a request. iWARP has no path.
    pub fn path_mtu(&self) -> Option<u32> {
        // SAFETY: the pointer is null or the id's own path.
        let path = unsafe { self.raw.route.path_rec.as_ref() }?;
        mtu::of_code(path.mtu.into())
    }

    pub fn descriptor(&self) -> RawFd {
        self.channel.fd
    }

    pub fn bind(&self, address: SocketAddr) -> Outcome<()> {
        let mut address = SocketAddrAny::from(address);
        // SAFETY: the id is live, and the address outlives the call.
        called(Call::BindAddress, "rdma_bind_addr", || unsafe {
            sys::rdma_bind_addr(self.raw.get(), address.as_mut_ptr().cast())
        })
    }

    pub fn listen(&self) -> Outcome<()> {
        // SAFETY: the id is live. A backlog of 0 is the kernel's most.
        called(Call::Other, "rdma_listen", || unsafe {
            sys::rdma_listen(self.raw.get(), 0)
        })
    }

    /// The id and the private data of the client that a listening id has waiting.
    pub fn take_request(&self) -> Outcome<(Self, Vec<u8>)> {
        let channel = channel()?;
        let event = self.next_event()?;
        match event.kind {
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {}
            sys::RDMA_CM_EVENT_ADDR_CHANGE => return Err(unexpected(Call::PassEvent, &event)),
            _ => return Err(unexpected(Call::TakeEvent, &event)),
        }
        // SAFETY: a request comes with a new id, which is ours to destroy.
        unsafe {
            let raw = Object {
                raw: NonNull::new(event.id).expect("a request has an id"),
                destroy: sys::rdma_destroy_id,
            };
            called(Call::Other, "rdma_migrate_id", || {
                sys::rdma_migrate_id(raw.get(), channel.get())
            })?;
            Ok((Self { raw, channel }, event.private_data))
        }
    }

    pub fn resolve(
        &self,
        mut source: SocketAddr,
        target: SocketAddr,
        check_cancel: CancelCheck<'_>,
    ) -> Outcome<()> {
        let perform = |name, start: &dyn Fn() -> c_int, success| {
            called(Call::Resolve, name, start)?;
            loop {
                poll_set::until_readable(self.descriptor(), check_cancel)?;
                match self.next_event()? {
                    event if event.kind == success => return Ok(()),
                    event if event.kind == sys::RDMA_CM_EVENT_ADDR_CHANGE => {}
                    event => return Err(unexpected(Call::Resolve, &event)),
                }
            }
        };
        source.set_port(0);
        let [mut source, mut target] = [source, target].map(SocketAddrAny::from);
        let (id, source, target) = (self.raw.get(), source.as_mut_ptr(), target.as_mut_ptr());
        // SAFETY: the id is live, and the addresses outlive the call.
        let start = || unsafe {
            sys::rdma_resolve_addr(id, source.cast(), target.cast(), RESOLUTION_MILLISECONDS)
        };
        perform(
            "rdma_resolve_addr",
            &start,
            sys::RDMA_CM_EVENT_ADDR_RESOLVED,
        )?;
        // SAFETY: the id is live.
        let start = || unsafe { sys::rdma_resolve_route(id, RESOLUTION_MILLISECONDS) };
        perform(
            "rdma_resolve_route",
            &start,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED,
        )
    }

    /// Accepts or connects, with the parameters that librpma uses.
    pub fn start(&self, is_passive: bool, private_data: &[u8]) -> Outcome<()> {
        let mut parameters = sys::rdma_conn_param {
            private_data: private_data
                .first()
                .map_or(ptr::null(), |_| private_data.as_ptr().cast()),
            private_data_len: private_data.len() as u8,
            responder_resources: sys::RDMA_MAX_RESP_RES as u8,
            initiator_depth: sys::RDMA_MAX_INIT_DEPTH as u8,
            flow_control: 1,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            ..Default::default()
        };
        // SAFETY: the id is live, and the data outlives the call.
        unsafe {
            match is_passive {
                true => called(Call::Accept, "rdma_accept", || {
                    sys::rdma_accept(self.raw.get(), &mut parameters)
                }),
                false => called(Call::Connect, "rdma_connect", || {
                    sys::rdma_connect(self.raw.get(), &mut parameters)
                }),
            }
        }
    }

    /// Takes the event that made [`Self::descriptor`] readable.
    pub fn next_event(&self) -> Outcome<Event> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live, and an event and its data stay until it is acknowledged.
        unsafe {
            called(Call::TakeEvent, "rdma_get_cm_event", || {
                sys::rdma_get_cm_event(self.channel.get(), &mut raw)
            })?;
            let sys::rdma_conn_param {
                private_data,
                private_data_len,
                ..
            } = (*raw).param.conn;
            let event = Event {
                kind: (*raw).event,
                private_data: match private_data.is_null() {
                    true => Vec::new(),
                    false => {
                        slice::from_raw_parts(private_data.cast(), private_data_len.into()).to_vec()
                    }
                },
                status: (*raw).status,
                id: (*raw).id,
            };
            sys::rdma_ack_cm_event(raw);
            Ok(event)
        }
    }

    pub fn reject(&self, private_data: &[u8]) {
        let (data, length) = (private_data.as_ptr().cast(), private_data.len() as u8);
        // SAFETY: the id is live, and the data outlives the call. It fails if the client has left.
        unsafe { sys::rdma_reject(self.raw.get(), data, length) };
    }

    pub fn disconnect(&self) {
        // SAFETY: the id is live. The call fails if it has no connection, or no longer.
        unsafe { sys::rdma_disconnect(self.raw.get()) };
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if !self.raw.qp.is_null() {
            // SAFETY: the queue pair is this id's.
            unsafe { sys::rdma_destroy_qp(self.raw.get()) };
        }
    }
}

fn unexpected(call: Call, event: &Event) -> Failure {
    let name = event.name();
    match event.status {
        0 => Failure::new(call, None, format!("the event {name} came")),
        status => Failure::of(call, &name, status.abs()),
    }
}
