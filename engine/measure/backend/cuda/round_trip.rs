//! Launches and graphs that the host times from submission to wake-up, and the context's way of waiting.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUctx_flags, CUgraphExec, CUstreamCaptureMode};

use super::launch::RawLaunch;
use super::{Cuda, check};
use crate::base::sys::now_ns;
use crate::measure::backend::{Batch, Error, Op, Result, RoundTrip, RoundTrips, Submit, Wait, WaitModes};

/// The last graph is kept, since building one takes far longer than running it.
pub(super) struct Graph {
    nodes: Vec<RawLaunch>,
    executable: CUgraphExec,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it was instantiated, and the driver frees one that is in flight only after it has ended.
        let _ = unsafe { sys::cuGraphExecDestroy(self.executable) };
    }
}

impl WaitModes for Cuda {
    fn set_wait(&self, wait: Wait) -> Result<()> {
        let wanted = match wait {
            Wait::Auto => CUctx_flags::CU_CTX_SCHED_AUTO,
            Wait::Blocking => CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC,
            Wait::Yield => CUctx_flags::CU_CTX_SCHED_YIELD,
            Wait::Spin => CUctx_flags::CU_CTX_SCHED_SPIN,
        };
        self.context.set_flags(wanted)?;
        let mut flags = 0;
        // SAFETY: the context is bound, and `flags` outlives the call.
        check("cuCtxGetFlags", unsafe { sys::cuCtxGetFlags(&mut flags) })?;
        // The driver may answer `Auto` with what it chose.
        match wait == Wait::Auto || flags & CUctx_flags::CU_CTX_SCHED_MASK as u32 == wanted as u32 {
            true => Ok(()),
            false => Err(Error::Unsupported(format!("the driver did not take {wanted:?}: its flags are {flags:#x}"))),
        }
    }
}

impl RoundTrips for Cuda {
    fn round_trip(&self, batch: Batch, submit: Submit) -> Result<RoundTrip> {
        self.context.bind_to_thread()?;
        // What was queued before a failure must end before its buffers are freed.
        self.submit_and_wait(&batch, submit).inspect_err(|_| _ = self.stream.synchronize())
    }
}

impl Cuda {
    fn graph(&self, ops: &[Op]) -> Result<CUgraphExec> {
        let node = |op: &Op| match op {
            Op::Launch(launch) => self.raw_launch(launch),
            _ => Err(Error::Failed("a graph holds only launches".into())),
        };
        let nodes = ops.iter().map(node).collect::<Result<Vec<_>>>()?;
        if let Some(graph) = self.graph.borrow().as_ref().filter(|graph| graph.nodes == nodes) {
            return Ok(graph.executable);
        }
        let (stream, mut captured, mut executable) = (self.stream.cu_stream(), null_mut(), null_mut());
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the context is bound, a capture that began is always ended, and the pointers are to live locals.
        unsafe {
            check("cuStreamBeginCapture", sys::cuStreamBeginCapture_v2(stream, mode))?;
            let issued = ops.iter().try_for_each(|op| self.issue(op));
            check("cuStreamEndCapture", sys::cuStreamEndCapture(stream, &mut captured))?;
            let built = issued.and_then(|()| {
                check("cuGraphInstantiate", sys::cuGraphInstantiateWithFlags(&mut executable, captured, 0))
            });
            let _ = sys::cuGraphDestroy(captured);
            built?;
            self.graph.replace(Some(Graph { nodes, executable }));
            check("cuGraphUpload", sys::cuGraphUpload(executable, stream))?;
        }
        Ok(executable)
    }

    fn submit_and_wait(&self, batch: &Batch, submit: Submit) -> Result<RoundTrip> {
        // Loading a module is not allowed during a capture, and is not what a launch costs.
        self.prepare_launches(&batch.timed)?;
        let graph = (submit == Submit::Graph && !batch.timed.is_empty()).then(|| self.graph(&batch.timed));
        let (graph, stream) = (graph.transpose()?, self.stream.cu_stream());
        // SAFETY: the stream is alive, and its context is bound.
        let wait = || check("cuStreamSynchronize", unsafe { sys::cuStreamSynchronize(stream) });
        batch.before.iter().try_for_each(|op| self.issue(op))?;
        wait()?;
        let began_ns = now_ns();
        match graph {
            // SAFETY: the graph was made from these very launches, whose buffers the batch holds.
            Some(graph) => check("cuGraphLaunch", unsafe { sys::cuGraphLaunch(graph, stream) })?,
            None => batch.timed.iter().try_for_each(|op| self.issue(op))?,
        }
        let submitted_ns = now_ns();
        wait()?;
        let woke_ns = now_ns();
        batch.after.iter().try_for_each(|op| self.issue(op))?;
        wait()?;
        Ok(RoundTrip { began_ns, submitted_ns, woke_ns, end_ticks: None })
    }
}
