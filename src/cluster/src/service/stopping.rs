//! Handing partitions over before a stop.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::RETRY;
use super::shared::{Intent, Shared, Status, until};

const LIMIT: Duration = Duration::from_secs(30);
/// Time for clients to read that the leader has moved, and for the next controller to take office.
const LINGER: Duration = Duration::from_millis(250);

/// Returns when the broker may stop. Meanwhile it serves on, and stays the controller if it is: nobody could do
/// the handing over sooner.
pub(super) async fn hand_over(shared: &Shared) {
    if shared.etcd.is_none() || !shared.options.controlled_shutdown || shared.applied.borrow().me.is_none() {
        return;
    }
    shared.intent.send_replace(Intent::HandOver);
    let handed_over = until(&shared.applied, |Status { image, .. }| {
        let is_marked = image.brokers.get(&shared.id).is_none_or(|me| me.stopping);
        (is_marked && !image.can_hand_over(shared.id)).then_some(image.brokers.len() > 1)
    });
    let cut_off = async {
        while shared.is_in_touch() {
            sleep(RETRY).await;
        }
    };
    let has_company = tokio::select! {
        Ok(has_company) = timeout(LIMIT, handed_over) => has_company,
        _ = timeout(LIMIT, cut_off) => {
            return tracing::warn!("stopping without handing partitions over: etcd or the controller does not answer");
        }
    };
    if has_company {
        shared.intent.send_replace(Intent::Resign);
        sleep(LINGER).await;
    }
}
