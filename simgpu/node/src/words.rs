//! Shared state is stored as 64-bit words, so that every access to the file is atomic.

/// A value that can be stored as words.
pub(crate) trait Words: Sized {
    fn put(&self, out: &mut Vec<u64>);
    /// Missing words read as zero, so a new file holds empty values.
    fn take(words: &mut impl Iterator<Item = u64>) -> Self;
}

impl Words for u64 {
    fn put(&self, out: &mut Vec<u64>) {
        out.push(*self);
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        words.next().unwrap_or(0)
    }
}

impl Words for u32 {
    fn put(&self, out: &mut Vec<u64>) {
        out.push(u64::from(*self));
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        u64::take(words) as u32
    }
}

impl Words for std::time::Duration {
    fn put(&self, out: &mut Vec<u64>) {
        out.push(self.as_nanos() as u64);
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        Self::from_nanos(u64::take(words))
    }
}

impl<T: Words> Words for Option<T> {
    fn put(&self, out: &mut Vec<u64>) {
        out.push(u64::from(self.is_some()));
        self.iter().for_each(|value| value.put(out));
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        (u64::take(words) != 0).then(|| T::take(words))
    }
}

impl<T: Words> Words for Vec<T> {
    fn put(&self, out: &mut Vec<u64>) {
        out.push(self.len() as u64);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        (0..u64::take(words)).map(|_| T::take(words)).collect()
    }
}

/// Implements [`Words`] for a struct, field by field. The compiler rejects a list that omits one.
macro_rules! words {
    ($name:ident { $($field:tt),* }) => {
        impl $crate::words::Words for $name {
            fn put(&self, out: &mut Vec<u64>) {
                $($crate::words::Words::put(&self.$field, out);)*
            }

            fn take(words: &mut impl Iterator<Item = u64>) -> Self {
                Self { $($field: $crate::words::Words::take(words)),* }
            }
        }
    };
}
pub(crate) use words;
