//! All ACLs, arranged for finding those of one resource.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::{Acl, Pattern, ResourceKind};

/// No name is there without an ACL.
type ByName = BTreeMap<Arc<str>, BTreeSet<Acl>>;

/// Cheap to clone, and a clone does not see later changes.
#[derive(Clone, Default)]
pub(crate) struct Acls(Arc<BTreeMap<(ResourceKind, Pattern), ByName>>);

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.0.values().flat_map(BTreeMap::values).flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub(super) fn contains(&self, acl: &Acl) -> bool {
        let alike = self.0.get(&(acl.kind, acl.pattern)).and_then(|names| names.get(&acl.name));
        alike.is_some_and(|alike| alike.contains(acl))
    }

    pub(in crate::state) fn insert(&mut self, acl: Acl) {
        let names = Arc::make_mut(&mut self.0).entry((acl.kind, acl.pattern)).or_default();
        names.entry(acl.name.clone()).or_default().insert(acl);
    }

    pub(in crate::state) fn remove(&mut self, acl: &Acl) {
        let names = Arc::make_mut(&mut self.0).entry((acl.kind, acl.pattern)).or_default();
        if names.get_mut(&acl.name).is_some_and(|alike| alike.remove(acl) && alike.is_empty()) {
            names.remove(&acl.name);
        }
    }

    /// Those that apply to a resource: by its name, by `*` or by a prefix.
    #[cfg(feature = "listen")]
    pub fn covering(&self, kind: ResourceKind, name: &str) -> impl Iterator<Item = &Acl> {
        let literal = self.0.get(&(kind, Pattern::Literal)).into_iter();
        let literal = literal.flat_map(move |names| [names.get(name), names.get("*")]).flatten();
        let prefixed = self.0.get(&(kind, Pattern::Prefixed)).into_iter();
        literal.chain(prefixed.flat_map(move |names| prefixes_of(name, names))).flatten()
    }
}

/// Goes back through the sorted names, and skips those that can no longer be a prefix.
#[cfg(feature = "listen")]
fn prefixes_of<'a>(mut name: &str, names: &'a ByName) -> impl Iterator<Item = &'a BTreeSet<Acl>> {
    use std::ops::Bound::{Included, Unbounded};
    std::iter::from_fn(move || {
        while !name.is_empty() {
            let (before, acls) = names.range::<str, _>((Unbounded, Included(name))).next_back()?;
            let shared = before.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == before.len();
            name = &name[..name.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(acls);
            }
        }
        None
    })
}

#[cfg(all(test, feature = "listen"))]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::api::{AclFilter, Operation, Permission};

    #[test]
    fn the_search_finds_what_a_look_at_every_acl_finds() {
        for seed in 0..200 {
            let (rng, mut acls) = (&mut Rng::with_seed(seed), Acls::default());
            let name = |rng: &mut Rng| -> Arc<str> {
                let letters = (0..rng.usize(1..5)).map(|_| ['*', 'a', 'é', 'è'][rng.usize(..4)]);
                String::from_iter(letters).into()
            };
            for _ in 0..40 {
                let acl = Acl {
                    kind: [ResourceKind::Topic, ResourceKind::Group][rng.usize(..2)],
                    pattern: [Pattern::Literal, Pattern::Prefixed][rng.usize(..2)],
                    name: name(rng),
                    principal: "User:a".into(),
                    host: "*".into(),
                    operation: Operation::Read,
                    permission: Permission::Allow,
                };
                if acls.contains(&acl) {
                    acls.remove(&acl)
                } else {
                    acls.insert(acl)
                }
                let (kind, name) = (ResourceKind::Topic, name(rng));
                let found = BTreeSet::from_iter(acls.covering(kind, &name));
                let (kind, covering) = (Some(kind), Some(name.clone()));
                let filter = AclFilter { kind, covering, ..AclFilter::default() };
                assert_eq!(found, acls.iter().filter(|it| filter.selects(it)).collect(), "{seed}");
            }
        }
    }
}
