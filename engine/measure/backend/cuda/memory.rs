//! CUDA's kinds of memory. Managed memory is never used: oversubscribing it can hang a GPU.

use std::fs::File;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUdeviceptr, CUresult};
use memmap2::MmapRaw;

use super::{Cuda, check, describe};
use crate::measure::backend::buffer::{map_file_pages, map_pages, no_memory, not_allocated};
use crate::measure::backend::{Buffer, Error, FileMapping, Memory, Result, Slice};

/// `CU_MEM_ALLOCATION_COMP_GENERIC`.
const COMPRESSED: u8 = 1;

enum Kind {
    Device,
    Pinned,
    /// Mapped with `cuMemMap`, over this many bytes.
    Mapped(usize),
    Registered(MmapRaw),
}

struct Allocation {
    context: Arc<CudaContext>,
    address: CUdeviceptr,
    kind: Kind,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _ = self.context.bind_to_thread();
        // SAFETY: the address came from the matching allocation, and a batch holds its buffers until it has ended.
        let _ = unsafe {
            match self.kind {
                Kind::Device => sys::cuMemFree_v2(self.address),
                Kind::Pinned => sys::cuMemFreeHost(self.address as *mut _),
                Kind::Registered(ref pages) => sys::cuMemHostUnregister(pages.as_mut_ptr().cast()),
                Kind::Mapped(bytes) => {
                    let _ = sys::cuMemUnmap(self.address, bytes);
                    sys::cuMemAddressFree(self.address, bytes)
                }
            }
        };
    }
}

/// With unified addressing, which every 64-bit Linux device has, host memory has one address on both sides.
pub(super) fn address(slice: &Slice) -> Result<CUdeviceptr> {
    let on_device = slice.owner::<Allocation>().map(|allocation| allocation.address + slice.offset());
    on_device.or_else(|| slice.host_address()).ok_or_else(|| Error::Failed("the buffer is not CUDA's".into()))
}

fn allocated(result: CUresult, bytes: u64) -> Result<()> {
    result.result().map_err(|error| no_memory(bytes, describe(error.0)))
}

impl Cuda {
    pub(super) fn declares(&self, limit: &str) -> bool {
        self.info.limits.get(limit).and_then(|value| value.as_u64()) == Some(1)
    }

    fn own(&self, address: CUdeviceptr, kind: Kind) -> Allocation {
        Allocation { context: self.context.clone(), address, kind }
    }

    pub(super) fn allocate(&self, memory: Memory, bytes: u64) -> Result<Buffer> {
        match memory {
            Memory::Device | Memory::Addressable => {
                let mut address = 0;
                // SAFETY: the context is bound, and `address` outlives the call.
                allocated(unsafe { sys::cuMemAlloc_v2(&mut address, bytes as usize) }, bytes)?;
                Ok(Buffer::on_device(memory, bytes, self.own(address, Kind::Device)))
            }
            Memory::Compressible => Ok(Buffer::on_device(memory, bytes, self.compressible(bytes)?)),
            Memory::Pinned => {
                let mut address = null_mut();
                // Not write-combined: the oracle reads this memory on the host, which would then be very slow.
                let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
                // SAFETY: the context is bound; the new memory is page-aligned, and the allocation alone frees it.
                unsafe {
                    allocated(sys::cuMemHostAlloc(&mut address, bytes as usize, flags), bytes)?;
                    Ok(Buffer::on_host(memory, bytes, address.cast(), self.own(address as u64, Kind::Pinned)))
                }
            }
            Memory::Registered => self.register(memory, bytes, map_pages(bytes)?, 0, "cannot lock the host's pages"),
            Memory::Pageable if !self.declares("pageable_memory_access") => Err(Error::Unsupported(
                "the device cannot reach pageable memory (CUDA's pageableMemoryAccess is 0)".into(),
            )),
            Memory::Pageable | Memory::Staged => Buffer::of_pages(memory, bytes),
            Memory::File | Memory::LockedFile => Err(not_allocated()),
        }
    }

    /// Locks `pages`, and maps them for the device. `lacking` says what it means if the driver refuses.
    fn register(&self, memory: Memory, bytes: u64, pages: MmapRaw, flags: u32, lacking: &str) -> Result<Buffer> {
        let (on_host, mut address) = (pages.as_mut_ptr(), 0);
        // SAFETY: the context is bound. The allocation owns the pages, and unregisters them before they are unmapped.
        unsafe {
            sys::cuMemHostRegister_v2(on_host.cast(), pages.len(), sys::CU_MEMHOSTREGISTER_DEVICEMAP | flags)
                .result()
                .map_err(|error| Error::Unsupported(format!("the device {lacking}: {}", describe(error.0))))?;
            let found = sys::cuMemHostGetDevicePointer_v2(&mut address, on_host.cast(), 0);
            let allocation = self.own(address, Kind::Registered(pages));
            check("cuMemHostGetDevicePointer", found)?;
            Ok(Buffer::on_host(memory, bytes, on_host, allocation))
        }
    }

    fn compressible(&self, bytes: u64) -> Result<Allocation> {
        if !self.declares("compression") {
            return Err(Error::Unsupported("the device has no memory compression".into()));
        }
        // SAFETY: all zeros is a valid value of this plain C structure.
        let mut wanted: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        wanted.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        wanted.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        wanted.location.id = self.context.cu_device();
        wanted.allocFlags.compressionType = COMPRESSED;
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: wanted.location, flags };
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (mut granule, mut handle, mut address, mut granted) = (0, 0, 0, wanted);
        // SAFETY: the context is bound and each pointer is to a live local. The mapping keeps the memory after its
        // handle is released, and the allocation unmaps it.
        unsafe {
            check("cuMemGetAllocationGranularity", sys::cuMemGetAllocationGranularity(&mut granule, &wanted, minimum))?;
            let size = (bytes as usize).next_multiple_of(granule.max(1));
            check("cuMemAddressReserve", sys::cuMemAddressReserve(&mut address, size, 0, 0, 0))?;
            let allocation = self.own(address, Kind::Mapped(size));
            allocated(sys::cuMemCreate(&mut handle, size, &wanted, 0), bytes)?;
            let asked = sys::cuMemGetAllocationPropertiesFromHandle(&mut granted, handle);
            let mapped = sys::cuMemMap(address, size, 0, handle, 0);
            check("cuMemRelease", sys::cuMemRelease(handle))?;
            check("cuMemGetAllocationPropertiesFromHandle", asked).and(check("cuMemMap", mapped))?;
            check("cuMemSetAccess", sys::cuMemSetAccess(address, size, &access, 1))?;
            if granted.allocFlags.compressionType != COMPRESSED {
                return Err(Error::Unsupported("the driver gave plain memory when asked for compressible".into()));
            }
            Ok(allocation)
        }
    }
}

impl FileMapping for Cuda {
    fn map_file(&self, file: &File, offset: u64, bytes: u64) -> Result<Buffer> {
        self.context.bind_to_thread()?;
        if self.declares("pageable_memory_access") {
            return Buffer::of_file(file, offset, bytes);
        }
        // Linux lets a driver lock a shared mapping of a file only for reading.
        let (pages, flags) = (map_file_pages(file, offset, bytes)?, sys::CU_MEMHOSTREGISTER_READ_ONLY);
        self.register(Memory::LockedFile, bytes, pages, flags, "cannot reach pageable memory, nor register a file")
    }
}
