//! Whether a client's job fits one of its servers.

use fio_abi::Job;
use record::Disk;

use super::workload::ClientWorkload;
use crate::{
    client::{Persist, Replication, Settings},
    config::{ClientConfig, replicas::Address},
    error::{Result, ensure},
    limits::MAX_TRANSFERS,
    protocol::{Greeting, MAX_REQUEST, Range, Staging},
    report::Conditions,
    transport::Device,
};

/// What a client is going to do, on any server.
pub struct ClientPlan {
    pub options: ClientConfig,
    pub workload: ClientWorkload,
    pub settings: Settings,
    pub replication: Replication,
}

impl ClientPlan {
    pub fn conditions(&self, address: &Address, device: Device, server: &Greeting) -> Conditions {
        Conditions {
            address: address.clone(),
            // A classic server does not say what its device is, and it is most likely like ours.
            backing: server.backing.or_behind(device.software),
            disk: (server.staging.and_then(|it| it.disk)).map(|access| Disk {
                access,
                ..Disk::default()
            }),
            staging: server.staging.map(|_| self.staging_size(server)),
            direct_write_to_pmem: server.direct_write_to_pmem,
            device,
            workspace: Range::new(0, server.slice_size()),
            path: None,
            wire: Some(server.features().wire().name()),
            tail_update: None,
            depth: self.workload.depth,
            cq_mod: self.settings.cq_mod,
            memory_node: None,
            cpu_node: platform::cpu_numa_node(),
        }
    }

    /// These two are of all the job's queue pairs to that server.
    fn slots(&self, server: &Greeting) -> u32 {
        u32::from(server.slots) * u32::from(self.options.queue_pairs)
    }

    fn staging_size(&self, server: &Greeting) -> u64 {
        server.region.length * u64::from(self.options.queue_pairs)
    }

    pub fn check_method(&self, server: &Greeting, device: &Device) -> Result<()> {
        self.settings.check_server(server, self.workload.writes)?;
        if self.options.queue_pairs > 1 && self.workload.writes {
            (self.settings.demand()).check_striping(&device.link, server.staging.is_some())?;
        }
        self.check_mtu(server, device)?;
        match device.longest_transfer.zip(device.name.as_deref()) {
            Some((limit, name)) => self.workload.check_block(limit, name),
            None => Ok(()),
        }
    }

    /// A path gets the client's MTU, and packets that are too large for the server just vanish.
    fn check_mtu(&self, server: &Greeting, device: &Device) -> Result<()> {
        let Some((path, port)) = device.mtu.zip(server.mtu) else {
            return Ok(());
        };
        let block = self.workload.largest_block;
        let longest_message = match self
            .settings
            .demand()
            .sends_requests(server.staging.is_some())
        {
            true => block.max(MAX_REQUEST as u64),
            false => block,
        };
        ensure!(
            path <= port || longest_message <= port.into(),
            EMSGSIZE,
            "bs={block} cannot work: the path has this host's MTU of {path}, and the server's \
             port has an MTU of {port}, so it would drop the packets; give both hosts' \
             interfaces the same MTU (`ip link set IFACE mtu N`)"
        );
        Ok(())
    }

    /// The size from which fio is to pick the job's part.
    pub fn file_size(&self, job: &Job, server: &Greeting) -> Result<u64> {
        let size = self.settings.capacity_of(server)?;
        let offset = (job.option(c"offset_increment").get())
            .saturating_mul(job.clone_number().unwrap_or(0).into())
            .saturating_add(job.option(c"offset").get());
        let length = self.workload.smallest_block;
        self.check_records_fit(size)?;
        ensure!(
            Range { offset, length }.fits_in(size),
            ERANGE,
            "bs={length} at offset={offset} does not fit in the server's workspace of {size} \
             bytes; lower offset or bs, or raise size on the server"
        );
        Ok(size)
    }

    fn check_records_fit(&self, log_size: u64) -> Result<()> {
        let record = self.workload.largest_block;
        ensure!(
            !self.settings.is_log || record <= log_size,
            ERANGE,
            "a record of bs={record} is larger than the log of {log_size} bytes; lower bs, or raise \
             size, which on the server needs 4 KiB more for the tail"
        );
        Ok(())
    }

    /// `window` is the part that fio has picked.
    pub fn check_window(&self, window: Range, server: &Greeting) -> Result<()> {
        let size = self.settings.capacity_of(server)?;
        let (Range { offset, length }, is_log) = (window, self.settings.is_log);
        ensure!(
            window.fits_in(size) || self.workload.replays,
            ERANGE,
            "size={length} at offset={offset} does not fit in the server's workspace of {size} \
             bytes{}; lower size or offset, or raise size on the server",
            if is_log {
                " below the page of the tail"
            } else {
                ""
            }
        );
        // A percentage has become an offset only now.
        ensure!(
            !is_log || offset == 0,
            EINVAL,
            "offset cannot work with append_log=1, whose records start at 0; drop the option"
        );
        self.check_records_fit(length)
    }

    /// What holds the job below its depth.
    pub fn notes(&self, server: &Greeting, device: &Device) -> Vec<String> {
        let (workload, settings, mut notes) = (&self.workload, self.settings, Vec::new());
        let (depth, slots) = (workload.depth, self.slots(server));
        if let Some(staging) = server.staging {
            return self.notes_on_staging(server, staging);
        }
        let sends_requests = settings.demand().sends_requests(false);
        if workload.writes && sends_requests && depth > slots {
            notes.push(format!(
                "iodepth={depth} is above the {slots} request slots that the server gives this \
                 client, so requests wait for a slot; raise iodepth on the server"
            ));
        }
        let pushes = settings.persist != Persist::Never && !sends_requests;
        let is_capped = workload.reads || workload.writes && pushes;
        let limit = device
            .reads_in_flight
            .map(|each| each * u32::from(self.options.queue_pairs));
        if let Some(limit) = limit.filter(|&it| depth > it && is_capped) {
            notes.push(format!(
                "iodepth={depth} is above the {limit} reads and flushes that the cards allow in \
                 flight, so on the wire those run at a depth of {limit}"
            ));
        }
        notes
    }

    fn notes_on_staging(&self, server: &Greeting, staging: Staging) -> Vec<String> {
        let ClientWorkload {
            depth,
            largest_block: block,
            write_bits,
            writes,
            ..
        } = self.workload;
        let (slots, size, mut notes) = (self.slots(server), self.staging_size(server), Vec::new());
        if depth > slots {
            notes.push(format!(
                "iodepth={depth} is above the {slots} request slots that the server gives this \
                 client, so I/Os run at a depth of {slots}; raise iodepth on the server, which \
                 gives a client up to {MAX_TRANSFERS}"
            ));
        }
        let at_a_time = u64::from(depth.min(slots));
        let on_each = at_a_time.div_ceil(self.options.queue_pairs.into());
        if server.region.length < on_each * staging.room_for(Range::new(0, block)) {
            notes.push(format!(
                "the server gives this client {size} bytes of staging memory, less than \
                 {at_a_time} I/Os of bs={block} need{}, so I/Os wait for room or go in pieces; raise \
                 staging_size on the server",
                if self.options.queue_pairs > 1 { " when its queue pairs share that" } else { "" }
            ));
        }
        let (sector, is_direct) = (
            u64::from(staging.unit),
            staging.disk.is_some_and(|it| it.direct),
        );
        if writes && is_direct && (write_bits | u64::from(staging.skew)) % sector != 0 {
            notes.push(format!(
                "writes that are not whole sectors of {sector} bytes go through the server's page \
                 cache; make bs, blockalign and both ends' offset multiples of that"
            ));
        }
        notes
    }
}
