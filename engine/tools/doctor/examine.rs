//! Finds the GPUs and reads the machine's state, waiting only briefly for a driver that may hang.

use std::thread;
use std::time::{Duration, Instant};

use super::Request;
use crate::base::model::{Backend, DeviceInfo};
use crate::base::units::format_seconds;
use crate::measure::host::{self, health, kmsg};
use crate::results::record::Health;
use crate::run::runner::{self, Error};

/// How long a driver may take to list its GPUs. With no persistence daemon it starts each in turn.
const START_S: f64 = 10.0;
const START_S_FOR_EACH_GPU: f64 = 5.0;

pub struct Examined {
    pub gpus: Vec<Gpu>,
    pub health: Health,
    /// Why there is no GPU, if there is none.
    pub why_none: String,
}

pub struct Gpu {
    pub info: DeviceInfo,
    /// The backend lists it, so that work can run on it.
    pub is_reachable: bool,
    /// Why it gets no load, and why it gets only a part.
    pub not_loaded: Option<String>,
    pub left_out: Option<String>,
}

pub fn examine(request: &Request) -> Result<Examined, Error> {
    let (root, stop) = (&request.options.root, &request.options.stop);
    let nvidia_count = health::on_bus(root).iter().filter(|gpu| gpu.is_nvidia()).count();
    let limit = Duration::from_secs_f64(START_S + START_S_FOR_EACH_GPU * nvidia_count as f64);
    let (log, (seen, nvml_answered), (found, took)) = thread::scope(|scope| {
        let log = scope.spawn(|| kmsg::history(root, request.options.kmsg.as_deref().map(AsRef::as_ref)));
        let seen = scope.spawn(|| host::devices_within(root, limit));
        let began = Instant::now();
        let found = (runner::discover_within(request.backend, limit, stop), began.elapsed());
        (log.join().unwrap_or_else(|_| Err("it could not be read".into())), seen.join().unwrap_or_default(), found)
    });
    let log = log.map_err(|why| Error::Invalid(format!("cannot read --kmsg {why}")))?;
    let (reached, why, failure) = match found {
        Err(Error::Interrupted(signal)) => return Err(Error::Interrupted(signal)),
        Err(error) => (Vec::new(), error.to_string(), Some(error.to_string())),
        Ok(found) => {
            let why = match found.warnings.first() {
                Some(warning) => warning.clone(),
                None if request.backend == Backend::Cpu => "--backend cpu reaches no GPU".into(),
                None => "neither CUDA nor Vulkan has a GPU here".into(),
            };
            (found.devices.into_iter().filter(DeviceInfo::is_gpu).collect(), why, None)
        }
    };

    // A captured machine's GPU can be loaded only if it is this machine's too.
    let is_captured = |gpu: &DeviceInfo| seen.iter().any(|it| it.uuid.is_some() && it.uuid == gpu.uuid);
    let reached = Vec::from_iter(reached.into_iter().filter(|gpu| root.is_live() || is_captured(gpu)));
    let why_unreached = match reached.first() {
        _ if !root.is_live() => "a captured machine cannot be put under load".to_owned(),
        Some(first) => format!("the {} backend does not reach it; try --backend wgpu", first.backend),
        None => why.clone(),
    };
    let others = seen.iter().filter(|gpu| reached.iter().all(|it| it.is_other_gpu_than(gpu)));
    let others = others.map(|gpu| (gpu, Some(why_unreached.clone())));
    let mut gpus = Vec::from_iter(reached.iter().map(|gpu| (gpu, None)).chain(others).map(|(info, not_loaded)| Gpu {
        info: info.clone(),
        is_reachable: not_loaded.is_none(),
        not_loaded,
        left_out: None,
    }));
    if !request.devices.is_empty() && failure.is_none() {
        let first = |selector: &crate::base::model::DeviceSelector| {
            let named = gpus.iter().position(|gpu| selector.matches(&gpu.info));
            named.ok_or_else(|| {
                Error::Unavailable(format!("there is no device {selector}; `echolock devices` lists them"))
            })
        };
        let named = request.devices.iter().map(first).collect::<Result<Vec<_>, _>>()?;
        gpus = gpus.into_iter().enumerate().filter(|(at, _)| named.contains(at)).map(|(_, gpu)| gpu).collect();
    }

    let infos = Vec::from_iter(gpus.iter().map(|gpu| gpu.info.clone()));
    let mut health = health::read(root, &infos, Some(log), request.devices.is_empty() || failure.is_some());
    let waited = format_seconds(limit.as_secs_f64());
    health.driver.hangs.extend((!nvml_answered).then(|| format!("NVML's list of GPUs, within {waited}")));
    let auto_fails =
        || request.backend == Backend::Cuda && runner::discover_within(Backend::Auto, limit, stop).is_err();
    match failure.filter(|_| root.is_live()) {
        Some(_) if took >= limit => {
            health.driver.hangs.push(format!("the compute driver's list of GPUs, within {waited}"))
        }
        // Only `auto` tells a driver that fails from one that was never installed.
        Some(error) if request.backend == Backend::Auto || auto_fails() => health.driver.errors.push(error),
        _ => {}
    }
    if !health.driver.hangs.is_empty() {
        gpus.iter_mut().for_each(|gpu| gpu.not_loaded = Some("its driver hangs".into()));
    }
    let why_none = if root.is_live() { why } else { "the captured machine lists none".into() };
    Ok(Examined { gpus, health, why_none })
}
