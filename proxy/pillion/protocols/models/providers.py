"""The table of model providers: where each has its text, deltas, user messages, usage and signed blocks."""

import re
from typing import Any

from pillion.core.models import Usage
from pillion.masking.masker import Masker
from pillion.masking.streams.deltas import Event, StreamFormat
from pillion.protocols.models.provider import Provider, Report, values_at
from pillion.wire.documents import dig
from pillion.wire.values import replace

_ANY = "(?s).*"
_STRING = r'\s*:\s*"(?:[^"\\]++|\\.)*+"\s*'
_OPAQUE = r'\s*:\s*"[\w+/=-]{64,}"'
_THINKING = rf'\s*"(?:thinking|signature|data)"{_STRING}'
_ANTHROPIC_INPUT = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
_CHOICE = "choices.*.delta"
_CHAT_TEXTS = """
    content content.*.text refusal text audio.transcript tool_calls.*.custom.input thought thinking
    reasoning reasoning_content reasoning_text reasoning_details.*.text reasoning_details.*.summary
"""

PROVIDERS = {
    "OpenAI chat": Provider(
        paths=r"/(?:chat|v1)/completions|/(?:v1|openai/deployments/[^/]+)/embeddings",
        recognised_by={"choices": _ANY},
        user_messages=("messages.*.content",),
        output_limits=("max_tokens", "max_completion_tokens"),
        usage=(Report("usage", ("prompt_tokens",), ("completion_tokens",)),),
        texts=("choices.*.text", *(f"{_CHOICE}.{name}" for name in _CHAT_TEXTS.split())),
        json_texts=(f"{_CHOICE}.tool_calls.*.function.arguments", f"{_CHOICE}.function_call.arguments"),
        owners=("index",),
        ends={"choices.*.finish_reason": _ANY},
        copies=("choices.*.logprobs", "prompt_logprobs", "choices.*.token_ids"),
    ),
    "OpenAI Responses and Realtime": Provider(
        paths=r"/(?:v1|openai)/responses(?:/compact)?|/v1/realtime",
        recognised_by={
            "type": r"(?:response|conversation|session|input_audio_buffer|rate_limits)\..+",
            "object": "response",
        },
        user_messages=("input", "input.*.content"),
        output_limits=("max_output_tokens",),
        usage=tuple(Report(path, ("input_tokens",), ("output_tokens",)) for path in ("usage", "response.usage")),
        texts=("delta", "delta.stdout", "delta.stderr"),
        not_text={"type": r".*audio\.delta"},
        owners=("output_index", "item_id", "content_index", "summary_index", "command_index", "type"),
        ends={"type": r".*\.done|.*\.completed|response\.(?:incomplete|failed)"},
        copies=(
            *("logprobs", "part.logprobs", "item.content.*.logprobs"),
            *("output.*.content.*.logprobs", "response.output.*.content.*.logprobs"),
        ),
        signed=rf'"encrypted_content"{_OPAQUE}',
    ),
    "Anthropic": Provider(
        paths=r"/v1/messages(?:/count_tokens)?|:(?:streamR|r)awPredict|/model/[^/]+/invoke[\w-]*",
        recognised_by={"type": r"content_block_(?:start|delta|stop)|message_(?:start|delta|stop)|ping"},
        user_messages=("messages.*.content",),
        output_limits=("max_tokens",),
        # Where there are iterations, the totals beside them leave out the compaction.
        usage=tuple(
            Report(path, _ANTHROPIC_INPUT, ("output_tokens",))
            for path in ("usage", "message.usage", "usage.iterations.*")
        ),
        texts=("delta.text", "delta.content"),
        json_texts=("delta.partial_json",),
        owners=("index",),
        ends={"type": "content_block_stop|message_delta|message_stop"},
        signed=(
            rf'\{{(?:{_THINKING},){{0,2}}\s*"type"\s*:\s*"(?:thinking|redacted_thinking|thinking_delta|signature_delta)"\s*'
            rf"(?:,{_THINKING}){{0,2}}\}}"
        ),
    ),
    "Gemini": Provider(
        paths=r":(?:generateContent|streamGenerateContent)",
        recognised_by={"candidates": _ANY, "usageMetadata": _ANY},
        user_messages=("contents.*.parts",),
        output_limits=("generationConfig.maxOutputTokens",),
        usage=(
            Report(
                "usageMetadata",
                ("promptTokenCount", "toolUsePromptTokenCount"),
                ("candidatesTokenCount", "thoughtsTokenCount"),
            ),
        ),
        texts=("candidates.*.content.parts.*.text",),
        owners=("index", "thought"),
        ends={"candidates.*.finishReason": _ANY},
        copies=("candidates.*.logprobsResult",),
        signed=rf'"(?:thoughtSignature|thought_signature)"{_OPAQUE}',
        required=("role",),
    ),
    "Ollama": Provider(
        paths=r"/api/(?:chat|generate|embed)",
        recognised_by={"done": _ANY},
        needs="model",
        user_messages=("messages.*.content", "prompt"),
        output_limits=("options.num_predict",),
        usage=(Report("", ("prompt_eval_count",), ("eval_count",)),),
        texts=("message.content", "message.thinking", "response", "thinking"),
        ends={"done": _ANY},
        copies=("logprobs", "context"),
        required=("role",),
    ),
    "Bedrock Converse": Provider(
        paths=r"/model/[^/]+/converse(?:-stream)?",
        recognised_by={"contentBlockIndex": _ANY, "stopReason": _ANY},
        user_messages=("messages.*.content",),
        output_limits=("inferenceConfig.maxTokens",),
        usage=(Report("usage", ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"), ("outputTokens",)),),
        texts=("delta.text",),
        json_texts=("delta.toolUse.input",),
        owners=("contentBlockIndex",),
        ends={"stopReason": _ANY},
        ends_without="delta",
        signed=(
            rf'"reasoningText"\s*:\s*\{{\s*(?:"text"{_STRING},\s*"signature"|"signature"{_STRING},\s*"text"){_STRING}\}}'
            rf'|"reasoningContent"\s*:\s*\{{\s*"(?:text|signature|redactedContent)"{_STRING}\}}'
        ),
    ),
    "Dify": Provider(
        paths=r"/v1/(?:chat|completion)-messages",
        recognised_by={
            "event": r"(?:agent_|tts_)?message(?:_end|_replace|_file)?|agent_thought|text_chunk|(?:workflow|node)_\w+"
        },
        needs="task_id",
        user_messages=("query", "inputs.query"),
        output_limits=(),
        usage=(Report("metadata.usage", ("prompt_tokens",), ("completion_tokens",)), Report("data", ("total_tokens",))),
        texts=("answer", "data.text"),
        not_text={"event": "message_replace", "mode": ".+"},
        ends={"event": "message_end|message_replace|workflow_finished"},
    ),
}

_MODEL_PATH = re.compile(f"(?:{'|'.join(each.paths for each in PROVIDERS.values())})$")


def is_model_path(path: str) -> bool:
    """Reports whether a POST to this path asks a model for an answer, which changes nothing."""
    return bool(_MODEL_PATH.search(path))


def provider_of(document: Any) -> Provider | None:
    return next((each for each in PROVIDERS.values() if isinstance(document, dict) and each.recognises(document)), None)


def reported_usage(document: Any, so_far: Usage = Usage()) -> Usage:  # noqa: B008
    """Adds a report to those before it. A stream's reports are running totals, and each may hold only one count."""
    documents = document if isinstance(document, list) else [document]
    reports = [so_far, *(report.read(each) for each in documents for row in PROVIDERS.values() for report in row.usage)]
    usage = Usage(max(each.input for each in reports), max(each.output for each in reports))
    total = dig(document, "usage", "total_tokens")  # some servers give only this, and the output
    return usage._replace(input=max(total - usage.output, 0)) if isinstance(total, int) and not usage.input else usage


def user_texts(request: Any) -> list[str]:
    return list(
        dict.fromkeys(text for each in PROVIDERS.values() for text in each.user_texts(request)[::-1] if text.strip())
    )[::-1]


def most_output(request: Any) -> int:
    limits = (limit for each in PROVIDERS.values() for limit in values_at(request, *each.output_limits))
    longest = max((limit for limit in limits if isinstance(limit, int)), default=0)
    return min(max(longest, 0) * (max(n, 1) if isinstance(n := dig(request, "n"), int) else 1), 2**40)


class _AnyStream(StreamFormat):
    has_whole_records = False

    def format_of(self, event: Event) -> Provider | None:
        return provider_of(event)


_ANY_STREAM = _AnyStream()


def following_deltas(masker: Masker) -> Masker:
    """Makes a masker that also finds a value which is split over the events of a stream."""
    return replace(masker, stream_format=_ANY_STREAM)
