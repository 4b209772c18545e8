//! The figures of a launch: what ncu calls each, and its units.

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

/// Each is in the unit that ends its name. A throughput is a percentage of that unit's peak.
///
/// It parses from its metric's name on ncu's raw page, or from its label on the details page.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    #[strum(to_string = "gpu__time_duration.sum", serialize = "Duration")]
    DurationNs,
    #[strum(
        to_string = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        serialize = "dram__throughput.avg.pct_of_peak_sustained_elapsed",
        serialize = "DRAM Throughput"
    )]
    DramPct,
    #[strum(to_string = "dram__bytes.sum.per_second")]
    DramBytesPerS,
    #[strum(to_string = "lts__throughput.avg.pct_of_peak_sustained_elapsed", serialize = "L2 Cache Throughput")]
    L2Pct,
    #[strum(to_string = "l1tex__throughput.avg.pct_of_peak_sustained_active", serialize = "L1/TEX Cache Throughput")]
    L1Pct,
    #[strum(
        to_string = "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        serialize = "Compute (SM) Throughput",
        serialize = "Compute (SM) [%]"
    )]
    SmPct,
    /// Of the bytes in the sectors that global accesses touched, those that a thread asked for.
    #[strum(to_string = "smsp__sass_average_data_bytes_per_sector_mem_global.pct")]
    UsefulBytesPct,
    #[strum(to_string = "launch__grid_size", serialize = "Grid Size")]
    Blocks,
    #[strum(to_string = "launch__block_size", serialize = "Block Size")]
    ThreadsPerBlock,
    #[strum(to_string = "launch__waves_per_multiprocessor", serialize = "Waves Per SM")]
    Waves,
    #[strum(to_string = "launch__sm_count", serialize = "device__attribute_multiprocessor_count", serialize = "# SMs")]
    Sms,
    #[strum(to_string = "launch__registers_per_thread", serialize = "Registers Per Thread")]
    Registers,
    #[strum(to_string = "launch__shared_mem_per_block_static", serialize = "Static Shared Memory Per Block")]
    StaticSharedBytes,
    #[strum(to_string = "launch__shared_mem_per_block_dynamic", serialize = "Dynamic Shared Memory Per Block")]
    DynamicSharedBytes,
    #[strum(to_string = "sm__maximum_warps_per_active_cycle_pct", serialize = "Theoretical Occupancy")]
    TheoreticalOccupancyPct,
    #[strum(to_string = "sm__warps_active.avg.pct_of_peak_sustained_active", serialize = "Achieved Occupancy")]
    AchievedOccupancyPct,
    #[strum(to_string = "sm__maximum_warps_avg_per_active_cycle", serialize = "Theoretical Active Warps per SM")]
    TheoreticalWarpsPerSm,
    #[strum(to_string = "launch__occupancy_limit_warps", serialize = "Block Limit Warps")]
    BlocksByWarps,
    #[strum(to_string = "launch__occupancy_limit_registers", serialize = "Block Limit Registers")]
    BlocksByRegisters,
    #[strum(to_string = "launch__occupancy_limit_shared_mem", serialize = "Block Limit Shared Mem")]
    BlocksByShared,
    #[strum(to_string = "launch__occupancy_limit_blocks", serialize = "Block Limit SM")]
    BlocksBySlots,
    #[strum(to_string = "launch__occupancy_limit_barriers", serialize = "Block Limit Barriers")]
    BlocksByBarriers,
}

impl Figure {
    /// The name by which ncu is asked for it.
    pub(super) fn metric(self) -> &'static str {
        self.into()
    }

    /// What a value in ncu's `unit` is multiplied by. Its prefixes are decimal: a Kbyte is 1,000 bytes.
    pub(super) fn scale(self, unit: &str) -> Option<f64> {
        let quantity = unit.split('/').next().unwrap_or_default();
        match self {
            Self::DurationNs => match quantity.strip_suffix("second").or_else(|| quantity.strip_suffix('s'))? {
                "n" => Some(1.0),
                "u" | "µ" | "μ" => Some(1e3),
                "m" => Some(1e6),
                "" => Some(1e9),
                _ => None,
            },
            Self::DramBytesPerS | Self::StaticSharedBytes | Self::DynamicSharedBytes => {
                let prefix = quantity.strip_suffix("byte")?;
                ["", "K", "M", "G", "T"]
                    .into_iter()
                    .zip([1.0, 1e3, 1e6, 1e9, 1e12])
                    .find(|it| it.0 == prefix)
                    .map(|it| it.1)
            }
            _ => Some(1.0),
        }
    }
}
