//! Keeping credentials out of a store's errors.

/// A store's answer to a bad signature quotes the request, with its key id and session token. So
/// only the code and the message of an answer are kept.
pub(super) fn without_secrets(error: &str) -> String {
    let Some((request, answer)) = error.split_once('<') else { return error.into() };
    let element = |name: &str| {
        let (_, rest) = answer.split_once(&format!("<{name}>"))?;
        rest.split('<').next()
    };
    let kept: Vec<_> = ["Code", "Message"].into_iter().filter_map(element).collect();
    format!("{request}{}", kept.join(": "))
}

#[test]
fn a_refused_signature_is_told_without_the_request() {
    let error = "403 Forbidden: <?xml version=\"1.0\"?><Error><Code>SignatureDoesNotMatch</Code>\
                 <Message>Check your key.</Message><AWSAccessKeyId>id</AWSAccessKeyId>\
                 <CanonicalRequest>x-amz-security-token:token</CanonicalRequest></Error>";
    assert_eq!(without_secrets(error), "403 Forbidden: SignatureDoesNotMatch: Check your key.");
}
