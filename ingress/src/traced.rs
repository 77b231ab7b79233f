//! A request as a span.

use http::Request;
use switchyard_telemetry::trace::{Context, Kind, Span, TRACEPARENT};

use crate::answer::Answer;
use crate::body::RequestBody;
use crate::handler::Handler;

impl Handler {
    pub(crate) async fn handle_traced(
        &self,
        request: Request<impl RequestBody + Send + 'static>,
    ) -> Answer {
        let parent =
            request.headers().get(TRACEPARENT).and_then(|it| Context::parse(it.as_bytes()));
        let path = request.uri().path();
        let mut span = Span::start(parent, Kind::Server, format_args!("POST {path}"));
        span.text("http.request.method", "POST").text("url.path", path);
        let answer = span.context().enclose(self.answer(request)).await;
        let status = answer.status();
        span.number("http.response.status_code", status.as_u16());
        if status == http::StatusCode::NOT_FOUND {
            // Back ends index names, so a sender must not be able to make them up.
            span.rename("POST");
        }
        span.end((!status.is_success()).then(|| format!("answered {status}")).as_deref());
        answer
    }
}
