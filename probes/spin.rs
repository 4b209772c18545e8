//! Work of a chosen length: rounds of a linear congruential generator. A kernel must take every step, while the oracle
//! computes the final state in logarithmic time.

use crate::base::model::{DeviceInfo, DeviceKind};

/// With an increment of 1, the generator visits every word before it repeats one.
pub const MULTIPLIER: u32 = 0x2c92_77b5;
const STEPS_PER_ROUND: u64 = 16;

/// The state after this many rounds.
pub fn after(mut state: u32, rounds: u64) -> u32 {
    let (mut times, mut plus, mut steps) = (MULTIPLIER, 1u32, rounds * STEPS_PER_ROUND);
    while steps > 0 {
        if steps & 1 == 1 {
            state = state.wrapping_mul(times).wrapping_add(plus);
        }
        (times, plus, steps) = (times.wrapping_mul(times), plus.wrapping_mul(times).wrapping_add(plus), steps / 2);
    }
    state
}

/// The most rounds in one launch. Older versions of lavapipe leave a shader's loops after 65,535 turns in all.
pub fn most_rounds(device: &DeviceInfo) -> u32 {
    if device.kind == DeviceKind::Software { 50_000 } else { u32::MAX }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_jump_lands_where_the_steps_do() {
        let stepped = (0..16 * 1234).fold(7u32, |state, _| state.wrapping_mul(MULTIPLIER).wrapping_add(1));
        assert_eq!(after(7, 1234), stepped);
        assert_ne!(after(7, 617), stepped);
    }
}
