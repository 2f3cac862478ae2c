//! Versions that Kafka 4, and so `kafka-protocol`, have dropped.

/// A message that can be coded in older versions too. Its API's file says how.
pub struct WithOlder<T>(pub T);

impl<T> std::ops::Deref for WithOlder<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> std::ops::DerefMut for WithOlder<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
