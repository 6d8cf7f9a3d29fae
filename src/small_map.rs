//! An ordered map for the many places that nearly always hold one entry. A `BTreeMap` takes room for
//! eleven as soon as it has one.

use std::borrow::Borrow;
use std::collections::BTreeMap;

/// Its methods are those of `BTreeMap`.
#[derive(Debug, Default)]
pub enum SmallMap<K, V> {
    #[default]
    Empty,
    One(K, V),
    Many(BTreeMap<K, V>),
}

impl<K: Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get_key_value<Q: Ord + ?Sized>(&self, sought: &Q) -> Option<(&K, &V)>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Empty => None,
            Self::One(key, value) => (key.borrow() == sought).then_some((key, value)),
            Self::Many(map) => map.get_key_value(sought),
        }
    }

    pub fn get<Q: Ord + ?Sized>(&self, sought: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.get_key_value(sought).map(|(_, value)| value)
    }

    pub fn get_mut<Q: Ord + ?Sized>(&mut self, sought: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        match self {
            Self::Empty => None,
            Self::One(key, value) => ((*key).borrow() == sought).then_some(value),
            Self::Many(map) => map.get_mut(sought),
        }
    }

    /// Leaves the map in the form that can hold `key` beside its present keys.
    fn make_room_for(&mut self, key: &K) {
        if matches!(self, Self::One(only, _) if only != key) {
            *self = Self::Many(std::mem::take(self).into_entries().collect());
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.make_room_for(&key);
        match self {
            Self::Many(map) => map.insert(key, value),
            _ => std::mem::replace(self, Self::One(key, value))
                .into_entries()
                .next()
                .map(|old| old.1),
        }
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        self.make_room_for(&key);
        match self {
            Self::Many(map) => map.entry(key).or_default(),
            Self::One(_, value) => value,
            Self::Empty => {
                *self = Self::One(key, V::default());
                let Self::One(_, value) = self else { unreachable!("it has just been set") };
                value
            }
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, sought: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        if let Self::Many(map) = self {
            return map.remove(sought);
        }
        self.get(sought)?;
        std::mem::take(self).into_entries().next().map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + Clone {
        let (one, many) = match self {
            Self::Empty => Default::default(),
            Self::One(key, value) => (Some((key, value)), Default::default()),
            Self::Many(map) => (None, map.iter()),
        };
        one.into_iter().chain(many)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> + Clone {
        Vec::from_iter(self.iter().map(|(key, _)| key)).into_iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (K, V)> {
        let (one, many) = match self {
            Self::Empty => Default::default(),
            Self::One(key, value) => (Some((key, value)), BTreeMap::new()),
            Self::Many(map) => (None, map),
        };
        one.into_iter().chain(many)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]
        #[test]
        fn it_behaves_as_a_btree_map(steps in vec((0..4u8, 0..3u8, any::<u8>()), 0..12)) {
            let (mut small, mut model) = (SmallMap::Empty, BTreeMap::new());
            for (action, key, value) in steps {
                match action {
                    0 => prop_assert_eq!(small.insert(key, value), model.insert(key, value)),
                    1 => prop_assert_eq!(small.get_or_default(key), model.entry(key).or_default()),
                    2 => prop_assert_eq!(small.get_mut(&key), model.get_mut(&key)),
                    _ => prop_assert_eq!(small.remove(&key), model.remove(&key)),
                }
                prop_assert!(small.iter().eq(&model) && small.len() == model.len());
            }
        }
    }
}
