//! What an operator does to a cluster, through the admin client. So it works on Apache Kafka too.
//!
//! A [`Survey`] is the cluster at one moment. [`plan()`] turns one and a [`Goal`] into moves, with no I/O, and
//! a [`Job`] carries them out. [`local`] runs a cluster on this machine.

mod error;
mod job;
pub mod local;
mod maintenance;
mod plan;
mod progress;
mod selection;
mod survey;

pub use error::{Error, Result};
pub use job::{Job, Report};
pub use maintenance::{Handover, Harm, begin_maintenance, end_maintenance, harm_of_stopping};
pub use plan::{Goal, Move, Moves, plan};
pub use progress::Progress;
pub use selection::{Selection, cancel, elect};
pub use survey::{Broker, Load, Partition, Risk, Survey};
