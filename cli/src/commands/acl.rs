//! `semel acl`.

use std::collections::BTreeSet;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use semel::cli::process::Failure;
use semel_broker::api::CLUSTER_RESOURCE;

use crate::kafka::acls::{self, Kind, Operation};
use crate::kafka::{self, Cluster};
use crate::output::{Cell, Format, Report, Table};
use crate::target::{IfMissing, Target};

#[derive(Args)]
pub struct Acl {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// List the ACLs, or those that apply to a user or a resource
    List {
        /// Only those that apply to this user
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        #[command(flatten)]
        resource: Resource,
    },
    /// Allow a user some operations on a resource, or deny them
    Add(Rule),
    /// Take back what `add` did with the same flags
    Remove(Rule),
}

#[derive(Args)]
#[group(multiple = false)]
struct Resource {
    /// A topic, or * for all
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// A group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// The cluster as a whole
    #[arg(long)]
    cluster: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("on").required(true).args(["topic", "group", "transactional_id", "cluster"])))]
struct Rule {
    /// The user, or * for all
    #[arg(long, value_name = "NAME")]
    user: String,
    /// One operation, or several with commas between them
    #[arg(long, required = true, value_delimiter = ',', ignore_case = true)]
    operation: Vec<Operation>,
    #[command(flatten)]
    resource: Resource,
    /// Cover every name that starts with the one given
    #[arg(long, conflicts_with = "cluster")]
    prefix: bool,
    /// Only for connections from this IP address or range
    #[arg(long, value_name = "ADDRESS", default_value = "*")]
    host: String,
    /// Forbid the operations, whatever other ACLs allow
    #[arg(long)]
    deny: bool,
}

impl Acl {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { action, format, target } = self;
        let target = target.unchanged_if(matches!(action, Action::List { .. }));
        let if_missing = match action {
            Action::Add(_) => IfMissing::Create,
            _ => IfMissing::Fail,
        };
        let work = async |cluster: &Cluster| match action {
            Action::List { user, resource } => {
                let mut listed = acls::list(cluster, resource.chosen()).await?;
                if let Some(own) = user.as_deref().map(principal) {
                    listed.retain(|it| it.principal == own || it.principal == "User:*");
                }
                format.print(&listed)
            }
            Action::Add(rule) => {
                acls::add(cluster, &rule.acls()).await?;
                format.print(&rule.acls())
            }
            Action::Remove(rule) => {
                remove(cluster, &rule).await?;
                format.print(&rule.acls())
            }
        };
        target.with(if_missing, work).await
    }
}

/// Removes all or none, so that a mistyped flag does not pass for a right that is gone.
async fn remove(cluster: &Cluster, rule: &Rule) -> kafka::Result<()> {
    let (present, wanted) = (acls::list(cluster, rule.resource.chosen()).await?, rule.acls());
    if let Some(absent) = wanted.iter().find(|acl| !present.contains(acl)) {
        return Err(kafka::Error::new(format!(
            "there is no such ACL for {}, so nothing was removed; `semel acl list` shows them",
            word(absent.operation)
        )));
    }
    acls::remove(cluster, &wanted).await
}

impl Resource {
    fn chosen(&self) -> Option<(Kind, &str)> {
        let named = [
            (Kind::Topic, self.topic.as_deref()),
            (Kind::Group, self.group.as_deref()),
            (Kind::TransactionalId, self.transactional_id.as_deref()),
            (Kind::Cluster, self.cluster.then_some(CLUSTER_RESOURCE)),
        ];
        named.into_iter().find_map(|(kind, name)| Some((kind, name?)))
    }
}

impl Rule {
    fn acls(&self) -> Vec<acls::Acl> {
        let acl = |operation: &Operation| {
            let (resource, name) = self.resource.chosen()?;
            Some(acls::Acl {
                resource,
                name: name.into(),
                prefix: self.prefix,
                principal: principal(&self.user),
                host: self.host.clone(),
                operation: *operation,
                deny: self.deny,
            })
        };
        BTreeSet::from_iter(&self.operation).into_iter().filter_map(acl).collect()
    }
}

/// It also takes a principal, as `list` prints it.
fn principal(user: &str) -> String {
    format!("User:{}", user.strip_prefix("User:").unwrap_or(user))
}

fn word(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().into()).unwrap_or_default()
}

impl Report for Vec<acls::Acl> {
    fn text(&self) -> String {
        let rows = self.iter().map(|acl| {
            [
                Cell::text(word(acl.resource)),
                Cell::text(&acl.name),
                Cell::text(if acl.prefix { "prefix" } else { "literal" }),
                Cell::text(&acl.principal),
                Cell::text(&acl.host),
                Cell::text(word(acl.operation)),
                Cell::text(if acl.deny { "deny" } else { "allow" }),
            ]
        });
        let headings =
            ["RESOURCE", "NAME", "PATTERN", "PRINCIPAL", "HOST", "OPERATION", "PERMISSION"];
        Table::new(headings, rows).to_string()
    }
}
