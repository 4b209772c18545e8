//! Memory that a device can reach. It is freed when its last handle is dropped.
#![allow(unsafe_code)]

use std::any::Any;
use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::{Error, Result};
use crate::base::units::format_bytes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Device,
    /// Device memory that a shader can also reach by its address: see `ShaderFeature::BufferAddress`.
    Addressable,
    /// Device memory that the hardware may compress.
    Compressible,
    /// Host memory that the driver has locked.
    Pinned,
    /// Ordinary host memory, in huge pages where the kernel grants them, that the driver has then locked.
    Registered,
    /// Ordinary host memory, for kernels to read in place.
    Pageable,
    /// Ordinary host memory of which the driver knows nothing, so that it can only be copied, through staging.
    Staged,
    /// A mapped file, whose pages come from the disk as they are touched. It can only be read.
    File,
    /// A mapped file, all of whose pages the driver has read and locked. It can only be read.
    LockedFile,
}

struct Allocation {
    memory: Memory,
    bytes: u64,
    /// Its address on the host, if the host can reach it. The lock keeps the host's threads apart. It does not guard
    /// against the device, so the host must touch the memory only while no batch is in flight.
    host_address: Option<RwLock<usize>>,
    /// The backend's own handle, which keeps the memory alive.
    owner: Box<dyn Any + Send + Sync>,
}

#[derive(Clone)]
pub struct Buffer(Arc<Allocation>);

/// Part of a buffer. Its offset and length are multiples of 4 bytes.
#[derive(Clone)]
pub struct Slice {
    buffer: Buffer,
    offset: u64,
    bytes: u64,
}

/// Maps new host memory, in huge pages where the kernel grants them.
pub(super) fn map_pages(bytes: u64) -> Result<MmapRaw> {
    let pages = MmapOptions::new().len(bytes as usize).map_anon().map_err(|error| no_memory(bytes, error))?;
    // Only advice: a kernel without huge pages refuses it, and the mapping works all the same.
    let _ = pages.advise(Advice::HugePage);
    Ok(pages.into())
}

/// Part of a file, shared and read-only, in whole blocks of 64 KiB: the largest page of any host.
pub(super) fn map_file_pages(file: &File, offset: u64, bytes: u64) -> Result<MmapRaw> {
    let pages = MmapOptions::new().offset(offset).len(bytes.next_multiple_of(1 << 16) as usize).map_raw_read_only(file);
    let pages = pages.map_err(|error| Error::Failed(format!("the file cannot be mapped: {error}")))?;
    // A fault then reads one page from the disk, and not its neighbours too.
    let _ = pages.advise(Advice::Random);
    Ok(pages)
}

pub(super) fn not_allocated() -> Error {
    Error::Failed("a file is mapped, not allocated".into())
}

pub(super) fn no_memory(bytes: u64, cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!(
        "{} could not be allocated ({cause}): ask for a smaller size, or free some memory",
        format_bytes(bytes)
    ))
}

impl Buffer {
    pub(super) fn on_device(memory: Memory, bytes: u64, owner: impl Any + Send + Sync) -> Self {
        Self(Arc::new(Allocation { memory, bytes, host_address: None, owner: Box::new(owner) }))
    }

    /// # Safety
    /// `address` is aligned to 16 bytes, and `bytes` from it stay mapped, with no other user on the host, as long as
    /// `owner` lives.
    pub(super) unsafe fn on_host(memory: Memory, bytes: u64, address: *mut u8, owner: impl Any + Send + Sync) -> Self {
        let host_address = Some(RwLock::new(address.expose_provenance()));
        Self(Arc::new(Allocation { memory, bytes, host_address, owner: Box::new(owner) }))
    }

    /// Ordinary host memory, with no backend behind it.
    pub(super) fn of_pages(memory: Memory, bytes: u64) -> Result<Self> {
        let pages = map_pages(bytes)?;
        // SAFETY: the mapping is page-aligned and new, and the buffer owns it.
        Ok(unsafe { Self::on_host(memory, bytes, pages.as_mut_ptr(), pages) })
    }

    /// A mapped file, with no backend behind it.
    pub(super) fn of_file(file: &File, offset: u64, bytes: u64) -> Result<Self> {
        let pages = map_file_pages(file, offset, bytes)?;
        // SAFETY: the mapping is page-aligned and new, and the buffer owns it.
        Ok(unsafe { Self::on_host(Memory::File, bytes, pages.as_mut_ptr(), pages) })
    }

    pub fn whole(&self) -> Slice {
        Slice { buffer: self.clone(), offset: 0, bytes: self.0.bytes }
    }
}

impl Slice {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn memory(&self) -> Memory {
        self.buffer.0.memory
    }

    /// # Panics
    /// If the part is not whole words inside the slice.
    pub fn part(&self, offset: u64, bytes: u64) -> Self {
        assert!(offset + bytes <= self.bytes && (offset | bytes).is_multiple_of(4), "a part must lie in its slice");
        Self { buffer: self.buffer.clone(), offset: self.offset + offset, bytes }
    }

    pub fn is_on_host(&self) -> bool {
        self.buffer.0.host_address.is_some()
    }

    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn owner<T: Any>(&self) -> Option<&T> {
        self.buffer.0.owner.downcast_ref()
    }

    pub(super) fn host_address(&self) -> Option<u64> {
        self.words().ok().map(|words| words.as_ptr().expose_provenance() as u64)
    }

    fn lock(&self) -> Result<&RwLock<usize>> {
        self.buffer.0.host_address.as_ref().ok_or_else(|| Error::Failed("the host cannot reach this buffer".into()))
    }

    fn raw_words(&self, base: usize) -> *mut [u32] {
        let start = std::ptr::with_exposed_provenance_mut(base + self.offset as usize);
        std::ptr::slice_from_raw_parts_mut(start, self.bytes as usize / 4)
    }

    /// Borrows the slice's words without copying them. It fails if the host cannot reach the memory.
    pub fn words(&self) -> Result<Words<'_>> {
        let guard = self.lock()?.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `on_host` promised the mapping, `part` keeps a slice aligned and inside it, and the guard keeps
        // writers away.
        Ok(Words { words: unsafe { &*self.raw_words(*guard) }, _guard: guard })
    }

    pub fn words_mut(&self) -> Result<WordsMut<'_>> {
        if matches!(self.memory(), Memory::File | Memory::LockedFile) {
            return Err(Error::Failed("a mapped file cannot be written".into()));
        }
        let guard = self.lock()?.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: as in `words`, and the guard keeps readers away too.
        Ok(WordsMut { words: unsafe { &mut *self.raw_words(*guard) }, _guard: guard })
    }

    pub(super) fn write_on_host(&self, bytes: &[u8]) -> Result<()> {
        bytemuck::cast_slice_mut(&mut self.words_mut()?).copy_from_slice(bytes);
        Ok(())
    }
}

pub struct Words<'a> {
    words: &'a [u32],
    _guard: RwLockReadGuard<'a, usize>,
}

impl Deref for Words<'_> {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        self.words
    }
}

pub struct WordsMut<'a> {
    words: &'a mut [u32],
    _guard: RwLockWriteGuard<'a, usize>,
}

impl Deref for WordsMut<'_> {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        self.words
    }
}

impl DerefMut for WordsMut<'_> {
    fn deref_mut(&mut self) -> &mut [u32] {
        self.words
    }
}
