//! Copies on two streams at once, and copies from another device.

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaStream};

use super::memory::address;
use super::{Cuda, check};
use crate::base::model::DeviceInfo;
use crate::measure::backend::batch::{copies_by_queue, on_two_threads};
use crate::measure::backend::{Op, PeerCopies, Result, Route, Slice};

pub(super) fn copy(from: &Slice, to: &Slice, stream: &CudaStream) -> Result<()> {
    // SAFETY: both slices hold this many bytes, and live until the batch has ended.
    check("cuMemcpyAsync", unsafe {
        sys::cuMemcpyAsync(address(to)?, address(from)?, from.bytes().min(to.bytes()) as usize, stream.cu_stream())
    })
}

impl Cuda {
    /// Issues each `Copy` on the main stream and each `ConcurrentCopy` on the second. The second waits for the start
    /// event, and the main one then waits for the second, so the timing covers both.
    pub(super) fn issue_on_two_streams(&self, timed: &[Op]) -> Result<()> {
        let (queued, streams) = (copies_by_queue(timed)?, [&*self.stream, &*self.second_stream]);
        self.second_stream.wait(&self.timed.start)?;
        let issued = if timed.iter().any(Op::is_staged) {
            // A copy of pageable memory blocks the calling thread.
            on_two_threads(|stream| {
                streams[stream].context().bind_to_thread()?;
                queued[stream].iter().try_for_each(|(from, to)| copy(from, to, streams[stream]))
            })
        } else {
            let turns = (0..queued[0].len().max(queued[1].len())).flat_map(|turn| [(0, turn), (1, turn)]);
            let mut copies = turns.filter_map(|(stream, turn)| Some((queued[stream].get(turn)?, streams[stream])));
            copies.try_for_each(|((from, to), stream)| copy(from, to, stream))
        };
        self.stream.join(&self.second_stream)?;
        issued
    }
}

impl PeerCopies for Cuda {
    /// Without peer access, the driver carries a copy through the host's memory.
    fn enable_peer(&self, peer: &DeviceInfo) -> Result<Route> {
        if peer.index == self.info.index {
            return Ok(Route::Direct);
        }
        let (other, mut can) = (CudaContext::new(peer.index)?, 0);
        self.context.bind_to_thread()?;
        // SAFETY: both contexts are alive, this one is bound, and `can` outlives the call.
        let enabled = unsafe {
            let asked = sys::cuDeviceCanAccessPeer(&mut can, self.context.cu_device(), other.cu_device());
            check("cuDeviceCanAccessPeer", asked)?;
            (can == 1).then(|| sys::cuCtxEnablePeerAccess(other.cu_ctx(), 0))
        };
        match enabled {
            Some(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => Ok(Route::Direct),
            None | Some(CUresult::CUDA_ERROR_TOO_MANY_PEERS | CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) => {
                Ok(Route::Staged)
            }
            Some(result) => check("cuCtxEnablePeerAccess", result).map(|()| Route::Direct),
        }
    }
}
