//! A cluster of three primaries, and perhaps a replica for each.

use redis::FromRedisValue;

use super::{Server, eventually};

const SETTINGS: &str = "cluster-enabled yes\ncluster-port $SPARE\ncluster-node-timeout 1000\n\
    cluster-require-full-coverage no\ncluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n\
    repl-diskless-sync-delay 0";
const RANGES: [&str; 3] = ["0 5460", "5461 10922", "10923 16383"];

/// `nodes[i + 3]` starts as the replica of `nodes[i]`.
pub struct Cluster {
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Keys that start with these are on the first, second and third primary.
    pub const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];

    pub fn start(size: usize, settings: &str) -> Self {
        let nodes: Vec<_> = (0..size).map(|_| Server::with(&format!("{SETTINGS}\n{settings}"))).collect();
        for ((node, range), epoch) in nodes.iter().zip(RANGES).zip(1..) {
            node.run(&format!("CLUSTER ADDSLOTSRANGE {range}"));
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
        for (position, node) in nodes.iter().enumerate() {
            let (_, bus): (String, u16) = node.ask("CONFIG GET cluster-port");
            nodes[..position]
                .iter()
                .for_each(|other| other.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port)));
        }
        for (replica, primary) in nodes[3..].iter().zip(&nodes) {
            let command = format!("CLUSTER REPLICATE {}", primary.ask::<String>("CLUSTER MYID"));
            eventually("the replica knows its primary", || replica.try_run::<()>(&command).is_ok());
        }
        for (position, node) in nodes.iter().enumerate() {
            eventually("the node has joined", || {
                node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok\r\ncluster_slots_assigned:16384")
                    && node.ask::<String>("CLUSTER NODES").matches("slave").count() == size - 3
                    && (position < 3 || node.ask::<String>("INFO replication").contains("master_link_status:up"))
            });
        }
        Self { nodes }
    }

    /// Runs a command on whichever of `nodes` takes it.
    pub fn run_on<T: FromRedisValue>(nodes: &[Server], command: &str) -> T {
        let mut reply = None;
        eventually(command, || {
            reply = nodes.iter().find_map(|node| node.try_run(command).ok());
            reply.is_some()
        });
        reply.unwrap()
    }

    pub fn run(&self, command: &str) {
        Self::run_on(&self.nodes, command)
    }

    pub fn wait_until_primary(node: &Server) {
        eventually("the replica has taken over", || node.ask::<String>("INFO replication").contains("role:master"));
    }
}
