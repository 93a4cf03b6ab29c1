//! The flags of `run` for leader election.

use crate::{
    Operator,
    error::{OperatorError, fatal},
};
use clap::{Args, builder::BoolishValueParser};

#[derive(Args)]
#[command(next_help_heading = "Replicas")]
pub(super) struct LeaseFlags {
    /// Take no Lease; nothing then keeps another process from running the same handlers
    #[arg(long, env = "OPERATOR_STANDALONE", value_parser = BoolishValueParser::new())]
    standalone: bool,
    /// Have every replica work, each on its share of the objects
    #[arg(long, env = "OPERATOR_SHARDED", value_parser = BoolishValueParser::new())]
    sharded: bool,
    /// Take over from a leader of lower priority, until this process ends [default: 0]
    #[arg(long, env = "OPERATOR_PRIORITY", value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The Lease's name [default: the operator's, with a suffix for -n, --namespace-labels and --selector]
    #[arg(long, env = "OPERATOR_LEASE_NAME", value_name = "NAME")]
    lease_name: Option<String>,
    /// The Lease's namespace [default: the pod's or the kubeconfig's, or one of -n if that names only others]
    #[arg(long, env = "OPERATOR_LEASE_NAMESPACE", value_name = "NAME")]
    lease_namespace: Option<String>,
}

impl LeaseFlags {
    pub(super) fn apply(self, mut operator: Operator) -> Result<Operator, OperatorError> {
        let election = &mut operator.options.election;
        let wants_lease =
            self.sharded || self.priority.is_some() || self.lease_name.is_some() || self.lease_namespace.is_some();
        if self.standalone && wants_lease {
            return Err(fatal!(
                "--standalone takes no Lease, so it cannot go with --sharded, --priority, --lease-name or \
                 --lease-namespace. Remove one, or its variable"
            ));
        }
        // Asking for a Lease overrules the builder's `standalone`.
        election.standalone = self.standalone || election.standalone && !wants_lease;
        election.sharded |= self.sharded;
        election.priority = self.priority.unwrap_or(election.priority);
        election.name = self.lease_name.or(election.name.take());
        election.namespace = self.lease_namespace.or(election.namespace.take());
        Ok(operator)
    }
}
