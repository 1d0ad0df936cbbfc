//! Without the feature, `--registry` is refused and nothing else here can be reached.

use semel::cli::RegistryArgs;
use semel::cli::process::{Failure, WrongUsage};
use semel::{Header, Monitor, StepError};

use super::Schemas;

fn refuse<T>(args: &RegistryArgs) -> Result<Option<T>, Failure> {
    let cause = "this build has no --registry: build it with `--features semel-cli/registry`";
    if args.is_given() { Err(WrongUsage(cause.into()).into()) } else { Ok(None) }
}

pub fn show_in_console(args: &RegistryArgs, _: &Monitor) -> Result<(), Failure> {
    refuse::<()>(args).map(drop)
}

pub enum Reader {}

impl Reader {
    pub fn new(args: &RegistryArgs) -> Result<Option<Self>, Failure> {
        refuse(args)
    }

    pub fn key_prefix<'a>(_: &'a [u8], _: &[Header<'a>]) -> Option<&'a [u8]> {
        None
    }

    pub fn to_json(
        &self,
        _: &[u8],
        _: &[Header<'_>],
        _: bool,
    ) -> Result<Option<Vec<u8>>, StepError> {
        match *self {}
    }
}

pub enum Encoders {}

impl Encoders {
    pub async fn new(
        args: &RegistryArgs,
        _: &Schemas,
        _: &str,
        _: bool,
    ) -> Result<Option<Self>, Failure> {
        refuse(args)
    }

    pub fn columns(&self) -> &[(String, bool)] {
        match *self {}
    }

    pub fn header(&self, _: bool) -> Option<Header<'_>> {
        match *self {}
    }

    pub fn encode(&self, _: &[u8], _: bool) -> Result<Vec<u8>, String> {
        match *self {}
    }
}
