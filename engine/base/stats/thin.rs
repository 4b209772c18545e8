//! An evenly thinned copy of a sequence of any length, in bounded memory.

#[derive(Debug, Clone)]
pub struct Thinned<T> {
    kept: Vec<T>,
    most: usize,
    stride: u64,
    seen: u64,
}

impl<T> Thinned<T> {
    /// Keeps everything up to `most` items, and from then on between half of that and all of it.
    pub fn new(most: usize) -> Self {
        Self { kept: Vec::new(), most, stride: 1, seen: 0 }
    }

    pub fn push(&mut self, item: T) {
        if self.seen.is_multiple_of(self.stride) && self.kept.len() >= self.most {
            let mut keep = false;
            self.kept.retain(|_| {
                keep = !keep;
                keep
            });
            self.stride *= 2;
        }
        if self.seen.is_multiple_of(self.stride) {
            self.kept.push(item);
        }
        self.seen += 1;
    }

    pub fn kept(&self) -> &[T] {
        &self.kept
    }

    pub fn seen(&self) -> u64 {
        self.seen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_even_and_bounded() {
        let mut thinned = Thinned::new(8);
        (0..100).for_each(|item| thinned.push(item));
        assert_eq!(thinned.kept(), [0, 16, 32, 48, 64, 80, 96]);
        assert_eq!(thinned.seen(), 100);
    }
}
