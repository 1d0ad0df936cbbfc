//! The trait for a user's own stateful step.

use crate::{Context, Key, StepError, Timer, Upcoming};

/// A step that sees the records of each key in order, with that key's state.
///
/// One operator serves all threads, so it takes `&self`. Whatever it must remember goes in
/// [`ValueState`](crate::ValueState), [`MapState`](crate::MapState) or
/// [`ListState`](crate::ListState), which commit and roll back with the round. A record may be
/// processed again after an abort or a crash; only its effects on state and output happen once.
///
/// ```
/// # use semel_operators::{Context, Job, Operator, StepError, Text, Topic, ValueState};
/// /// Passes on each sensor's record highs.
/// struct Highs {
///     highest: ValueState<Text, i64>,
/// }
///
/// impl Operator for Highs {
///     type Key = Text;
///     type Input = i64;
///     type Output = (Text, i64);
///
///     fn process(&self, reading: i64, cx: &mut Context<'_, Text, (Text, i64)>) -> Result<(), StepError> {
///         if self.highest.get(cx).is_none_or(|&highest| reading > highest) {
///             self.highest.set(cx, reading);
///             cx.emit((cx.key().clone(), reading));
///         }
///         Ok(())
///     }
/// }
///
/// let job = Job::new("highs");
/// job.read_keyed(&Topic::text("readings"))
///     .process(Highs { highest: job.value_state("highest") })
///     .into_keyed()
///     .write(&Topic::text("highs"));
/// ```
pub trait Operator: Send + Sync + 'static {
    /// What the records are keyed by.
    type Key: Key;
    /// The values that it takes.
    type Input: Send + 'static;
    /// The values that it emits.
    type Output: Send + 'static;

    /// Handles one record. On an error or a panic, all that it emitted or changed for the record is
    /// undone. With event time it also gets the records that are late; see [`Context::set_timer`].
    fn process(
        &self,
        input: Self::Input,
        cx: &mut Context<'_, Self::Key, Self::Output>,
    ) -> Result<(), StepError>;

    /// Handles a timer that the operator [set](Context::set_timer). A clock's timers fire in the order
    /// of their times.
    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, Self::Key, Self::Output>,
    ) -> Result<(), StepError> {
        let _ = cx;
        Err(format!("the timer `{}` is due, but the operator has no `on_timer`", timer.name).into())
    }

    /// Names the entries of maps that [`process`](Self::process) will look up for a record, with
    /// [`MapState::prefetch`](crate::MapState::prefetch). The job then brings those of many records into the
    /// processor's cache at once, as it does by itself for value and list state. It changes only the speed.
    #[inline]
    fn prefetch(&self, input: &Self::Input, upcoming: &mut Upcoming<'_, Self::Key>) {
        let _ = (input, upcoming);
    }

    /// Stands in for a timer that becomes a dead letter, and gives what the letter must hold.
    #[doc(hidden)]
    fn skip_timer(
        &self,
        _: Timer<'_>,
        _: &mut Context<'_, Self::Key, Self::Output>,
    ) -> Result<Vec<u8>, StepError> {
        Ok(Vec::new())
    }

    /// Handles such a timer when it comes back.
    #[doc(hidden)]
    fn redo_timer(
        &self,
        timer: Timer<'_>,
        _held: &[u8],
        cx: &mut Context<'_, Self::Key, Self::Output>,
    ) -> Result<(), StepError> {
        self.on_timer(timer, cx)
    }

    /// Called when what a timer has just emitted goes to dead letters.
    #[doc(hidden)]
    fn note_set_aside(&self, _: Timer<'_>, _: &mut Context<'_, Self::Key, Self::Output>) {}

    /// Whether such an output, which has been sent back, would overwrite a later one.
    #[doc(hidden)]
    fn is_replaced(&self, _: &Self::Output, _: &mut Context<'_, Self::Key, Self::Output>) -> bool {
        false
    }
}

/// A closure as an operator without timers.
pub(crate) struct FnOperator<K, V, U, F>(pub F, pub std::marker::PhantomData<fn(K, V) -> U>);

impl<K, V, U, F> Operator for FnOperator<K, V, U, F>
where
    K: Key,
    V: Send + 'static,
    U: Send + 'static,
    F: Fn(V, &mut Context<'_, K, U>) -> Result<(), StepError> + Send + Sync + 'static,
{
    type Key = K;
    type Input = V;
    type Output = U;

    #[inline]
    fn process(&self, input: V, cx: &mut Context<'_, K, U>) -> Result<(), StepError> {
        (self.0)(input, cx)
    }
}
