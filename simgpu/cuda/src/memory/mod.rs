//! The unified address space, and what each kind of memory in it is charged.

pub mod alloc;
pub mod array;
pub mod copy;
pub mod fill;
pub mod pages;
pub mod pointer;
pub mod pool;
pub mod share;
pub mod vmm;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use pages::Pages;
use simgpu::{BlockId, GpuId, Residence};

use crate::costs::{ALIGNMENT_BYTES, PAGE_BYTES, SMALL_BYTES};
use crate::driver::Driver;
use crate::handle::{ContextHandle, PhysicalHandle, PoolHandle};
use crate::status::{Result, Status, valid};

/// A range of addresses that the driver knows.
pub struct Region {
    pub len: u64,
    pub kind: Kind,
    /// `None` for host memory.
    pub gpu: Option<GpuId>,
    /// `None` for memory that outlives contexts.
    pub context: Option<ContextHandle>,
    pub id: u64,
    /// `None` where the addresses belong to the application or to a reservation.
    _pages: Option<Pages>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Packed into pages with the context's other small allocations.
    Small,
    Large,
    /// An allocation that other processes may open.
    Exported(BlockId),
    Imported {
        block: BlockId,
        opens: u32,
    },
    Managed,
    Pinned {
        flags: u32,
    },
    Registered,
    Pooled(PoolHandle),
    /// A graph's allocation keeps its address, and has memory only from a launch until it is freed.
    Graph {
        pool: PoolHandle,
        live: bool,
    },
    Mapped {
        physical: PhysicalHandle,
        access: u64,
    },
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    /// `None` is the host.
    pub fn gpu(self, driver: &mut Driver) -> Result<Option<GpuId>> {
        match self.kind {
            1 => Ok(Some(driver.device(self.id)?.gpu)),
            2..=4 => Ok(None),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub fn of(gpu: Option<GpuId>, driver: &Driver) -> Result<Location> {
        gpu.map_or(Ok(Location { kind: 2, id: 0 }), |gpu| {
            Ok(Location { kind: 1, id: driver.ordinal(gpu)? })
        })
    }
}

pub fn whole_pages(bytes: u64) -> u64 {
    bytes.next_multiple_of(PAGE_BYTES)
}

impl Driver {
    /// The region that contains an address, and where it starts.
    pub fn region_at(&self, address: u64) -> Result<(u64, &Region)> {
        let found = self.regions.range(..=address).next_back();
        let found = found.filter(|(start, region)| address - **start < region.len);
        found.map(|(start, region)| (*start, region)).ok_or(Status::INVALID_VALUE)
    }

    /// Checks that the driver knows a whole range. Only mappings may be crossed from one to the next.
    pub fn check_range(&self, mut address: u64, len: u64) -> Result {
        let end = address.checked_add(len).ok_or(Status::INVALID_VALUE)?;
        loop {
            let (start, region) = self.region_at(address)?;
            address = start + region.len;
            if address >= end {
                return Ok(());
            }
            valid(matches!(region.kind, Kind::Mapped { .. }))?;
        }
    }

    pub fn overlaps(&self, address: u64, len: u64) -> bool {
        let last = self.regions.range(..address.saturating_add(len)).next_back();
        last.is_some_and(|(start, region)| start + region.len > address)
    }

    /// Adds a region whose addresses are already mapped.
    pub fn add_region(
        &mut self,
        address: u64,
        len: u64,
        kind: Kind,
        gpu: Option<GpuId>,
        context: Option<ContextHandle>,
    ) -> &mut Region {
        self.regions_made += 1;
        let region = Region { len, kind, gpu, context, id: self.regions_made, _pages: None };
        self.regions.entry(address).insert_entry(region).into_mut()
    }

    /// Adds a region that owns its pages and has been paid for, and returns its address.
    pub fn add_pages(
        &mut self,
        pages: Pages,
        kind: Kind,
        gpu: Option<GpuId>,
        context: Option<ContextHandle>,
    ) -> u64 {
        let address = pages.address;
        let region = self.add_region(address, pages.len, kind, gpu, context);
        region._pages = Some(pages);
        address
    }

    /// Takes memory from a GPU, and if need be from what this process's pools have to spare.
    pub fn charge(&mut self, gpu: GpuId, bytes: u64) -> Result {
        if self.client.allocate(gpu, Residence::Fixed, bytes).is_err() {
            self.trim_pools_on(gpu);
            self.client.allocate(gpu, Residence::Fixed, bytes)?;
        }
        Ok(())
    }

    fn resize_small(&mut self, context: ContextHandle, resize: impl Fn(u64) -> u64) -> Result {
        let owner = self.contexts.get(context)?;
        let (gpu, small_bytes) = (owner.gpu, resize(owner.small_bytes));
        let (before, after) = (whole_pages(owner.small_bytes), whole_pages(small_bytes));
        if after > before {
            self.charge(gpu, after - before)?;
        } else if after < before {
            self.client.free(gpu, Residence::Fixed, before - after);
        }
        self.contexts.get_mut(context)?.small_bytes = small_bytes;
        Ok(())
    }

    /// Ordinary device memory.
    pub fn allocate(&mut self, context: ContextHandle, len: u64) -> Result<u64> {
        valid(len > 0)?;
        let (gpu, pages) = (self.contexts.get(context)?.gpu, Pages::new(len, 0)?);
        let kind = if len <= SMALL_BYTES {
            self.resize_small(context, |bytes| bytes + len.next_multiple_of(ALIGNMENT_BYTES))?;
            Kind::Small
        } else {
            self.charge(gpu, whole_pages(len))?;
            Kind::Large
        };
        Ok(self.add_pages(pages, kind, Some(gpu), Some(context)))
    }

    /// Gives a small allocation a page of its own.
    pub fn unpack(&mut self, address: u64) -> Result {
        if let &Region { kind: Kind::Small, len, gpu: Some(gpu), context: Some(context), .. } =
            self.region_at(address)?.1
        {
            self.charge(gpu, PAGE_BYTES)?;
            self.resize_small(context, |bytes| bytes - len.next_multiple_of(ALIGNMENT_BYTES))?;
            self.set_kind(address, Kind::Large);
        }
        Ok(())
    }

    /// The kind of the region that starts at an address.
    pub fn kind(&self, address: u64) -> Result<Kind> {
        self.regions.get(&address).map(|region| region.kind).ok_or(Status::INVALID_VALUE)
    }

    pub fn set_kind(&mut self, address: u64, kind: Kind) {
        self.regions.entry(address).and_modify(|region| region.kind = kind);
    }

    /// Frees the region that starts at an address, whatever its kind.
    pub fn free_region(&mut self, address: u64) -> Result {
        if let Kind::Graph { pool, live } = self.kind(address)? {
            valid(live)?;
            self.set_kind(address, Kind::Graph { pool, live: false });
            return self.return_to_pool(pool, self.regions[&address].len);
        }
        let Region { len, kind, gpu, context, .. } =
            self.regions.remove(&address).ok_or(Status::INVALID_VALUE)?;
        match (kind, gpu, context) {
            (Kind::Small, _, Some(context)) => {
                self.resize_small(context, |bytes| bytes - len.next_multiple_of(ALIGNMENT_BYTES))?;
            }
            (Kind::Large, Some(gpu), _) => {
                self.client.free(gpu, Residence::Fixed, whole_pages(len))
            }
            (Kind::Managed, Some(gpu), _) => self.client.free(gpu, Residence::Managed, len),
            (Kind::Exported(block) | Kind::Imported { block, .. }, Some(gpu), _) => {
                self.client.let_go(gpu, block)
            }
            (Kind::Pooled(pool), ..) => self.return_to_pool(pool, len)?,
            (Kind::Mapped { physical, .. }, ..) => self.unmap_physical(physical)?,
            _ => {}
        }
        Ok(())
    }

    pub fn free_regions_of(&mut self, context: ContextHandle) {
        let owned = self.regions.iter().filter(|(_, region)| region.context == Some(context));
        for address in owned.map(|(address, _)| *address).collect::<Vec<_>>() {
            self.free_region(address).ok();
        }
    }
}

/// An aligned integer of 4 or 8 bytes, which the application may read and write at any time.
#[derive(Clone, Copy)]
pub struct Word {
    address: u64,
    pub bytes: u64,
}

impl Word {
    pub fn at(driver: &Driver, address: u64, bytes: u64) -> Result<Word> {
        valid(address.is_multiple_of(bytes))?;
        driver.check_range(address, bytes).map(|()| Word { address, bytes })
    }

    pub fn read(self, driver: &Driver) -> Result<u64> {
        driver.check_range(self.address, self.bytes)?;
        // SAFETY: the word is aligned, and lies in a region that cannot be freed while the driver is locked.
        Ok(unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(self.address as _).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(self.address as _).load(SeqCst),
            }
        })
    }

    pub fn write(self, driver: &Driver, value: u64) -> Result {
        driver.check_range(self.address, self.bytes)?;
        // SAFETY: as for `read`.
        unsafe {
            match self.bytes {
                4 => AtomicU32::from_ptr(self.address as _).store(value as u32, SeqCst),
                _ => AtomicU64::from_ptr(self.address as _).store(value, SeqCst),
            }
        }
        Ok(())
    }
}
