//! Storing ACLs. The listener's tests show what they mean.

use semel_broker::api::*;
use semel_storage::disk::SimDisk;

use crate::support::*;

fn acl(name: &str) -> Acl {
    Acl {
        kind: ResourceKind::Topic,
        pattern: Pattern::Literal,
        name: name.into(),
        principal: "User:ann".into(),
        host: "*".into(),
        operation: Operation::Read,
        permission: Permission::Deny,
    }
}

fn named(name: &str) -> AclFilter {
    AclFilter { name: Some(name.into()), ..AclFilter::default() }
}

impl Rig {
    /// The number of each one's error, or 0.
    fn add_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Vec<i16> {
        let outcomes = self.call(CreateAclsRequest { acls: acls.into_iter().collect() }).unwrap();
        outcomes.into_iter().map(|it| it.err().map_or(0, |error| error.code.number())).collect()
    }

    fn acls(&self) -> Vec<Acl> {
        self.call(DescribeAclsRequest::default()).unwrap()
    }
}

#[test]
fn what_was_added_and_removed_stays_so_through_any_restart() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        assert_eq!(rig.add_acls(["b", "a", "c", "a"].map(acl)), [0; 4]);
        rig.restart(how);
        assert_eq!(rig.acls(), ["a", "b", "c"].map(acl));

        let filters = vec![named("b"), named("b"), named("d")];
        assert_eq!(
            rig.call(DeleteAclsRequest { filters }),
            Ok(vec![vec![acl("b")], vec![], vec![]])
        );
        rig.restart(how);
        assert_eq!(rig.acls(), ["a", "c"].map(acl));

        rig.call(DeleteAclsRequest { filters: vec![AclFilter::default()] }).unwrap();
        rig.restart(how);
        assert_eq!(rig.acls(), []);
    }
}

#[test]
fn a_backup_has_them() {
    let (rig, copy) = (Rig::new(), SimDisk::new(2));
    rig.add_acls([acl("a")]);
    directory(rig.disk.clone()).copy_to(&directory(copy.clone())).unwrap();
    assert_eq!(open(&copy.reboot(), &config()).unwrap().acls(), [acl("a")]);
}

#[test]
fn the_acls_of_a_topic_outlive_it() {
    let rig = Rig::new();
    rig.add_acls([acl(TOPIC)]);
    rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
    assert_eq!(rig.acls(), [acl(TOPIC)]);
}

#[test]
fn an_acl_that_could_never_match_is_refused_alone() {
    let rig = Rig::new();
    let wrong = [
        acl(""),
        acl(&"x".repeat(1025)),
        Acl { kind: ResourceKind::Cluster, ..acl("ours") },
        Acl { pattern: Pattern::Prefixed, ..acl("*") },
        Acl { principal: "ann".into(), ..acl("a") },
        Acl { principal: "Group:staff".into(), ..acl("a") },
        Acl { host: "localhost".into(), ..acl("a") },
    ];
    assert_eq!(rig.add_acls(wrong.into_iter().chain([acl("a")])), [42, 42, 42, 42, 42, 42, 42, 0]);
    assert_eq!(rig.acls(), [acl("a")]);
}

#[test]
fn acls_and_filters_are_limited_in_number() {
    let rig = Rig::new();
    let codes = rig.add_acls((0..=10_000).map(|number| acl(&number.to_string())));
    assert_eq!(codes[9_999..], [0, 44]);
    assert_eq!(rig.add_acls(["0", "new"].map(acl)), [0, 44]);
    assert_eq!(code(rig.call(DeleteAclsRequest { filters: vec![named("0"); 1_001] })), 44);
}
