//! The ACLs at the end of a stored catalog: a version byte and a list, or nothing if there are none.
//!
//! So a catalog from before there were ACLs is read as it is, and a release that would ignore them
//! refuses one that has any.

use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};

use super::Acls;
use crate::api::Acl;

const VERSION: u8 = 1;

pub fn serialize<S: Serializer>(acls: &Acls, serializer: S) -> Result<S::Ok, S::Error> {
    (VERSION, Vec::from_iter(acls.iter())).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Acls, D::Error> {
    deserializer.deserialize_tuple(2, Section)
}

struct Section;

impl<'de> Visitor<'de> for Section {
    type Value = Acls;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a version and a list of ACLs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Acls, A::Error> {
        let mut acls = Acls::default();
        // Reading one byte can only fail at the end.
        let Ok(Some(version)) = fields.next_element::<u8>() else { return Ok(acls) };
        if version != VERSION {
            return Err(Error::custom(format!(
                "its ACLs have version {version}; use a newer release"
            )));
        }
        fields.next_element::<Vec<Acl>>()?.into_iter().flatten().for_each(|acl| acls.insert(acl));
        Ok(acls)
    }
}
