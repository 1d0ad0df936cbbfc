//! Logging in.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use tokio::time::sleep;

use crate::wire::auth::MECHANISMS;
use crate::wire::error::Hangup;
use crate::wire::protocol::{Context, Frame, FrameBuilder, Session};

/// Slows down guessing, and hides how long the check took.
const FAILURE_DELAY: Duration = Duration::from_millis(200);
/// The same whatever was wrong, so that it tells nothing about which users exist.
const FAILURE: &str = "authentication failed: the user name or the password is wrong";

pub(crate) async fn handshake(
    context: Context,
    request: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    let chosen = context.session.login.lock().choose(&request.mechanism, context.version == 0);
    let offered = MECHANISMS.iter().filter(|_| context.session.resources.users.is_some());
    SaslHandshakeResponse::default()
        .with_error_code(chosen.err().map_or(0, |error| error.code()))
        .with_mechanisms(offered.map(|(name, _)| (*name).into()).collect())
}

pub(crate) async fn authenticate(
    context: Context,
    request: SaslAuthenticateRequest,
) -> SaslAuthenticateResponse {
    let response = SaslAuthenticateResponse::default();
    match step(&context.session, &request.auth_bytes).await {
        Ok(challenge) => response.with_error_message(None).with_auth_bytes(challenge),
        Err(error) => {
            let message = match error {
                ResponseError::IllegalSaslState => "no SASL exchange is under way",
                _ => FAILURE,
            };
            response.with_error_code(error.code()).with_error_message(Some(message.into()))
        }
    }
}

/// After version 0 of the handshake, tokens travel in frames of their own, with no way to refuse.
pub(crate) async fn bare_token(session: Arc<Session>, token: Bytes) -> Result<Frame, Hangup> {
    let mut frame = FrameBuilder::bare();
    frame.share(step(&session, &token).await.map_err(|_| Hangup::refused(FAILURE))?);
    frame.finish()
}

async fn step(session: &Session, token: &[u8]) -> Result<Bytes, ResponseError> {
    let challenge = session.login.lock().step(token);
    if challenge.is_err() {
        sleep(FAILURE_DELAY).await;
    }
    challenge.map(Bytes::from)
}
