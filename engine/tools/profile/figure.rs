//! The figures of a launch: what ncu calls each, and its units.

use serde::Serialize;

/// Each is in the unit that ends its name. A throughput is a percentage of that unit's peak.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    DurationNs,
    DramPct,
    DramBytesPerS,
    L2Pct,
    L1Pct,
    SmPct,
    /// Of the bytes in the sectors that global accesses touched, those that a thread asked for.
    UsefulBytesPct,
    Blocks,
    ThreadsPerBlock,
    Waves,
    Sms,
    Registers,
    StaticSharedBytes,
    DynamicSharedBytes,
    TheoreticalOccupancyPct,
    AchievedOccupancyPct,
    TheoreticalWarpsPerSm,
    BlocksByWarps,
    BlocksByRegisters,
    BlocksByShared,
    BlocksBySlots,
    BlocksByBarriers,
}

pub(super) const DRAM_RATE_METRIC: &str = "dram__bytes.sum.per_second";
pub(super) const USEFUL_BYTES_METRIC: &str = "smsp__sass_average_data_bytes_per_sector_mem_global.pct";

impl Figure {
    /// By its metric's name on ncu's raw page, or by its label on the details page.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "gpu__time_duration.sum" | "Duration" => Self::DurationNs,
            "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"
            | "dram__throughput.avg.pct_of_peak_sustained_elapsed"
            | "DRAM Throughput" => Self::DramPct,
            DRAM_RATE_METRIC => Self::DramBytesPerS,
            "lts__throughput.avg.pct_of_peak_sustained_elapsed" | "L2 Cache Throughput" => Self::L2Pct,
            "l1tex__throughput.avg.pct_of_peak_sustained_active" | "L1/TEX Cache Throughput" => Self::L1Pct,
            "sm__throughput.avg.pct_of_peak_sustained_elapsed" | "Compute (SM) Throughput" | "Compute (SM) [%]" => {
                Self::SmPct
            }
            USEFUL_BYTES_METRIC => Self::UsefulBytesPct,
            "launch__grid_size" | "Grid Size" => Self::Blocks,
            "launch__block_size" | "Block Size" => Self::ThreadsPerBlock,
            "launch__waves_per_multiprocessor" | "Waves Per SM" => Self::Waves,
            "launch__sm_count" | "device__attribute_multiprocessor_count" | "# SMs" => Self::Sms,
            "launch__registers_per_thread" | "Registers Per Thread" => Self::Registers,
            "launch__shared_mem_per_block_static" | "Static Shared Memory Per Block" => Self::StaticSharedBytes,
            "launch__shared_mem_per_block_dynamic" | "Dynamic Shared Memory Per Block" => Self::DynamicSharedBytes,
            "sm__maximum_warps_per_active_cycle_pct" | "Theoretical Occupancy" => Self::TheoreticalOccupancyPct,
            "sm__warps_active.avg.pct_of_peak_sustained_active" | "Achieved Occupancy" => Self::AchievedOccupancyPct,
            "sm__maximum_warps_avg_per_active_cycle" | "Theoretical Active Warps per SM" => Self::TheoreticalWarpsPerSm,
            "launch__occupancy_limit_warps" | "Block Limit Warps" => Self::BlocksByWarps,
            "launch__occupancy_limit_registers" | "Block Limit Registers" => Self::BlocksByRegisters,
            "launch__occupancy_limit_shared_mem" | "Block Limit Shared Mem" => Self::BlocksByShared,
            "launch__occupancy_limit_blocks" | "Block Limit SM" => Self::BlocksBySlots,
            "launch__occupancy_limit_barriers" | "Block Limit Barriers" => Self::BlocksByBarriers,
            _ => return None,
        })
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
