"""What orders leave behind, newest first."""

import email
import email.policy

from django.conf import settings
from django_redis import get_redis_connection

from django_redisops import outbox

END_OF_MAIL = b"\n" + b"-" * 79 + b"\n"  # Django's file backend writes it after each message.


def stream_entries(count: int) -> list[dict[str, str]]:
    entries = get_redis_connection().xrevrange(outbox.stream_key("shop.order.created"), count=count)
    return [{name.decode(): value.decode() for name, value in fields.items()} for _, fields in entries]


def mails(count: int) -> list[dict[str, str]]:
    files = sorted(settings.MAIL_FOLDER.glob("*.log"))[-count:]
    texts = [text for file in files for text in file.read_bytes().split(END_OF_MAIL)[:-1]]
    newest = [email.message_from_bytes(text, policy=email.policy.default) for text in texts[::-1][:count]]
    return [{"subject": mail["Subject"], "to": mail["To"], "text": mail.get_content()} for mail in newest]
