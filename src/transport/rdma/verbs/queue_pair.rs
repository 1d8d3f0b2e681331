//! A queue pair that takes any amount of work with one doorbell.

use std::{ffi::c_int, os::fd::RawFd, ptr};

use verbs_sys::{self as sys, atomic_write, flush};

use super::{
    Verbs,
    queues::{CompletionQueue, Key, ReceiveList},
};
use crate::{
    protocol::Region,
    transport::rdma::{
        backend::{
            self, Agreed, ConnectionEvent, Operation, ReceiveQueue, Rejection, Shape, WorkRequest,
        },
        cm::{Id, Object, called, returned},
        failure::{Call, Outcome},
        tuning,
    },
};

pub struct QueuePair {
    // First, since it owns the queue pair, which must be gone before its completion queue.
    id: Id,
    completions: Option<CompletionQueue>,
    /// Null unless the queue pair has FLUSH, which only the extended calls can post.
    extended: *mut sys::ibv_qp_ex,
    inline_size: u32,
    is_passive: bool,
    peer_data: Vec<u8>,
    remote: Region,
    sends: Box<[(sys::ibv_send_wr, sys::ibv_sge)]>,
    receives: ReceiveList,
}

impl QueuePair {
    /// `id` has a route or a client's request, which came with `hello`. Then comes [`Self::create`].
    pub fn prepare(
        id: Id,
        hello: Option<Vec<u8>>,
        shape: &Shape<'_, Verbs>,
        vector: u32,
    ) -> Outcome<Self> {
        let (queues, context) = (shape.queues, id.raw.verbs);
        // SAFETY: librdmacm's contexts live as long as the process.
        let own =
            || unsafe { CompletionQueue::new(context, queues.sends + queues.receives, vector) };
        Ok(Self {
            completions: shape.shared_completions.is_none().then(own).transpose()?,
            id,
            extended: ptr::null_mut(),
            inline_size: 0,
            is_passive: hello.is_some(),
            peer_data: hello.unwrap_or_default(),
            remote: Region::default(),
            sends: vec![Default::default(); queues.sends as usize].into(),
            receives: ReceiveList::new(),
        })
    }

    /// `extensions` are the flags of the operations that only the extended calls can post.
    pub fn create(
        &mut self,
        domain: &Object<sys::ibv_pd>,
        shape: &Shape<'_, Verbs>,
        inline_size: u32,
        extensions: u64,
    ) -> Outcome<()> {
        let (queues, shared) = (shape.queues, shape.shared_receives);
        let completions = self.completions.as_ref().or(shape.shared_completions);
        let completions = completions.expect("it has a completion queue, or shares one");
        let mut attributes = sys::ibv_qp_init_attr_ex {
            send_cq: completions.raw.get(),
            recv_cq: shared
                .map_or(completions, |shared| &shared.completions)
                .raw
                .get(),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.raw.get()),
            cap: sys::ibv_qp_cap {
                max_send_wr: queues.sends,
                max_recv_wr: shared.map_or(queues.receives, |_| 0),
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: inline_size,
            },
            qp_type: sys::IBV_QPT_RC,
            comp_mask: sys::IBV_QP_INIT_ATTR_PD | sys::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd: domain.get(),
            send_ops_flags: extensions
                | u64::from(
                    sys::IBV_QP_EX_WITH_RDMA_WRITE
                        | sys::IBV_QP_EX_WITH_RDMA_READ
                        | sys::IBV_QP_EX_WITH_SEND,
                ),
            ..Default::default()
        };
        let (id, attributes_at) = (self.id.raw.get(), &raw mut attributes);
        // SAFETY: the queues and the domain outlive the queue pair. The plain attributes are the
        // first of the extended ones.
        unsafe {
            // Several providers, iWARP's among them, lack the extended call.
            if extensions != 0 {
                called(Call::CreateQueuePair, "rdma_create_qp_ex", || {
                    sys::rdma_create_qp_ex(id, attributes_at)
                })?;
                self.extended = sys::ibv_qp_to_qp_ex(self.id.raw.qp);
            } else {
                called(Call::CreateQueuePair, "rdma_create_qp", || {
                    sys::rdma_create_qp(id, domain.get(), attributes_at.cast())
                })?;
            }
        }
        // A card may grant more than was asked for.
        self.inline_size = inline_size.min(attributes.cap.max_inline_data);
        Ok(())
    }

    fn flags(&self, work: &WorkRequest<Key>) -> u32 {
        let has_payload = matches!(work.operation, Operation::Write { .. } | Operation::Send);
        let is_inline = has_payload && (1..=self.inline_size.into()).contains(&work.remote.length);
        let signalled = if work.ticket.is_some() {
            sys::IBV_SEND_SIGNALED
        } else {
            0
        };
        signalled | if is_inline { sys::IBV_SEND_INLINE } else { 0 }
    }

    unsafe fn post_list(&mut self, work: &[WorkRequest<Key>], posted: &mut usize) -> Outcome<()> {
        let list = self.sends[..work.len()].as_mut_ptr();
        for (index, item) in work.iter().enumerate() {
            // SAFETY: the list has as many entries as there is work.
            let (request, element) = unsafe { &mut *list.add(index) };
            // Nothing of an earlier request may stay: irdma and cxgb4 read an element that is not
            // counted.
            *element = item.local.map_or_else(Default::default, |(key, offset)| {
                key.element(offset, item.remote.length as usize)
            });
            request.__bindgen_anon_1.imm_data = 0;
            request.wr_id = item.ticket.unwrap_or(0);
            request.next = match index + 1 < work.len() {
                // SAFETY: as above.
                true => unsafe { &raw mut (*list.add(index + 1)).0 },
                false => ptr::null_mut(),
            };
            (request.sg_list, request.num_sge) = (element, item.local.is_some().into());
            request.send_flags = self.flags(item);
            request.wr.rdma.remote_addr = self.remote.address + item.remote.offset;
            request.wr.rdma.rkey = self.remote.key;
            request.opcode = match item.operation {
                Operation::Write { immediate: None } => sys::IBV_WR_RDMA_WRITE,
                Operation::Write {
                    immediate: Some(value),
                } => {
                    request.__bindgen_anon_1.imm_data = value.to_be();
                    sys::IBV_WR_RDMA_WRITE_WITH_IMM
                }
                Operation::Read => sys::IBV_WR_RDMA_READ,
                Operation::Send => sys::IBV_WR_SEND,
                Operation::Flush { .. } | Operation::AtomicWrite(_) => {
                    unreachable!("a queue pair with FLUSH is extended")
                }
            };
        }
        let mut bad = ptr::null_mut();
        // SAFETY: the caller vouches for the work, and the list is whole.
        let status = unsafe { sys::ibv_post_send(self.id.raw.qp, &raw mut (*list).0, &mut bad) };
        // The card has the requests ahead of the bad one.
        let is_bad = |(request, _): &_| status != 0 && ptr::eq(request, bad);
        *posted = match status {
            0 => work.len(),
            _ => self.sends.iter().position(is_bad).unwrap_or(work.len()),
        };
        returned("ibv_post_send", status)
    }

    /// The extended calls post all of the work or none.
    unsafe fn post_extended(
        &mut self,
        work: &[WorkRequest<Key>],
        posted: &mut usize,
    ) -> Outcome<()> {
        const GRANTED: &str = "a provider has the operations that it has granted";
        let (qp, key) = (self.extended, self.remote.key);
        // SAFETY: the caller vouches for the work, and the queue pair was made for these calls.
        let status: c_int = unsafe {
            (*qp).wr_start.expect(GRANTED)(qp);
            for item in work {
                let (address, length) = (
                    self.remote.address + item.remote.offset,
                    item.remote.length as usize,
                );
                let flags = self.flags(item);
                ((*qp).wr_id, (*qp).wr_flags) = (item.ticket.unwrap_or(0), flags);
                match item.operation {
                    Operation::Write { immediate: None } => {
                        (*qp).wr_rdma_write.expect(GRANTED)(qp, key, address)
                    }
                    Operation::Write { .. } => unreachable!("only GPSPM has immediates"),
                    Operation::Read => (*qp).wr_rdma_read.expect(GRANTED)(qp, key, address),
                    Operation::Send => (*qp).wr_send.expect(GRANTED)(qp),
                    Operation::Flush { persistent: true } => {
                        flush::add(qp, key, address, length, flush::TYPE_PERSISTENT)
                    }
                    Operation::Flush { persistent: false } => {
                        flush::add(qp, key, address, length, flush::TYPE_GLOBAL)
                    }
                    Operation::AtomicWrite(bytes) => atomic_write::add(qp, key, address, &bytes),
                }
                match item.local.map(|(key, offset)| key.element(offset, length)) {
                    Some(data) if flags & sys::IBV_SEND_INLINE != 0 => {
                        let bytes = ptr::with_exposed_provenance_mut(data.addr as usize);
                        (*qp).wr_set_inline_data.expect(GRANTED)(qp, bytes, length);
                    }
                    Some(data) => {
                        (*qp).wr_set_sge.expect(GRANTED)(qp, data.lkey, data.addr, data.length)
                    }
                    None => {}
                }
            }
            (*qp).wr_complete.expect(GRANTED)(qp)
        };
        *posted = if status == 0 { work.len() } else { 0 };
        returned("ibv_wr_complete", status)
    }
}

impl ReceiveQueue<Key> for QueuePair {
    fn completions(&self) -> Option<&impl backend::CompletionQueue> {
        self.completions.as_ref()
    }

    unsafe fn post_receives(&mut self, key: Key, size: usize, indices: &[usize]) -> Outcome<()> {
        // SAFETY: the caller vouches for the buffers.
        let post = |list, bad| unsafe { sys::ibv_post_recv(self.id.raw.qp, list, bad) };
        self.receives.post(key, size, indices, post)
    }
}

impl backend::QueuePair<Key> for QueuePair {
    fn start(&mut self, private_data: &[u8]) -> Outcome<()> {
        self.id.start(self.is_passive, private_data)
    }

    fn reject(&mut self, private_data: &[u8]) {
        self.id.reject(private_data);
    }

    fn peer_data(&self) -> Outcome<Vec<u8>> {
        Ok(self.peer_data.clone())
    }

    fn number(&self) -> u32 {
        // SAFETY: the queue pair has been created.
        unsafe { (*self.id.raw.qp).qp_num }
    }

    fn inline_size(&self) -> u32 {
        self.inline_size
    }

    fn path_mtu(&self) -> Option<u32> {
        self.id.path_mtu()
    }

    /// A driver leaves at 0 what it does not keep.
    fn agreed(&self) -> Agreed {
        let (mut now, mut at_creation) = Default::default();
        let mask = (sys::IBV_QP_MAX_QP_RD_ATOMIC | sys::IBV_QP_TIMEOUT) as c_int;
        // SAFETY: the queue pair has been created, and both structs outlive the call.
        match unsafe { sys::ibv_query_qp(self.id.raw.qp, &mut now, mask, &mut at_creation) } {
            0 => Agreed {
                reads_in_flight: Some(now.max_rd_atomic.into()).filter(|&reads| reads > 0),
                ack_timeout: tuning::ack_timeout_of(now.timeout),
            },
            _ => Agreed::default(),
        }
    }

    fn event_descriptor(&self) -> RawFd {
        self.id.descriptor()
    }

    fn next_event(&mut self) -> Outcome<ConnectionEvent> {
        let event = self.id.next_event()?;
        Ok(match event.kind {
            sys::RDMA_CM_EVENT_ESTABLISHED => {
                self.peer_data = event.private_data;
                ConnectionEvent::Established
            }
            sys::RDMA_CM_EVENT_DISCONNECTED | sys::RDMA_CM_EVENT_TIMEWAIT_EXIT => {
                ConnectionEvent::Disconnected
            }
            sys::RDMA_CM_EVENT_REJECTED => ConnectionEvent::Rejected(Rejection {
                reason: event.reason(),
                private_data: event.private_data,
            }),
            sys::RDMA_CM_EVENT_ADDR_CHANGE => ConnectionEvent::AddressChanged,
            _ => ConnectionEvent::Lost(event.describe()),
        })
    }

    fn set_remote(&mut self, region: Region) -> Outcome<()> {
        self.remote = region;
        Ok(())
    }

    unsafe fn post_sends(&mut self, work: &[WorkRequest<Key>], posted: &mut usize) -> Outcome<()> {
        // SAFETY: the caller vouches for the work.
        unsafe {
            match self.extended.is_null() {
                true => self.post_list(work, posted),
                false => self.post_extended(work, posted),
            }
        }
    }

    fn disconnect(&self) {
        self.id.disconnect();
    }
}
