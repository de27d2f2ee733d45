"""The redactor recognizes secrets and leaves other text unchanged. Every value is a dummy."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wad_magic.redaction import REDACTION_MARKER, Redactor
from wad_magic.util.output_buffer import OutputBuffer

# In each template, the first "@" stands for the secret.
TEMPLATES = [
    'SECRET_KEY = "@"',
    "WANDB_KEY='@'",
    'DB_PASS = "@"',
    'password_prod = "@"',
    'dbPassword="@"',
    'password: str = "@"',
    'api_token = r"@"',
    'password = """@"""',
    "secret = b'''\n@\n'''",
    'os.environ["HF_TOKEN"] = "@"',
    'os.getenv("API_KEY", "@")',
    'connect(user="me", passwd="@")',
    '"host=db password=@ port=5"',
    '"https://x.test/a?api_key=@&n=1"',
    "Server=a;Password=@;Port=1",
    'password: "@"',
    "db:\n  password: @\n",
    "c.yml:3:  client_secret: @ # Old",
    '{"apiKey": "@"}',
    "export PGPASSWORD=@",
    "+MY_API_KEY=@",
    "DB_PASS=@\r\n",
    "mysql --password @ -h db",
    "password   str    @",
    '"source": ["DB_PASS = \\"@\\"\\n"]',
    "redis://:@@host",
    "%env API_KEY @",
]
# Templates that are paired with a specific secret.
TEMPLATES_WITH_SECRETS = [
    ("aws_secret_access_key = @", "wJalrXUtnF3MI7K7MDENG"),
    ("password = @", "hunter2"),
    ('wandb.login(key="@")', "0f3a9c" * 6),
    ('token = "@"', "dummy-token-value"),
    ("MAPS_KEY=@", "a81Fq0zzT4"),
    ("POSTGRES_PASSWORD=@", "p&ss;w(rd)"),
    ("[db]\nuser = me\npassword = @", "sunshine"),
    ("APP_SECRET=@", "$ecretPass"),
    ('user, password = "me", "@"', "sunshine"),
    ("machine x.test\n  login me\n  password @\n", "sunshine"),
    ('os.getenv("DB_PW", default="@")', "sunshine"),
    ("curl -s -u me:@ x.test", "sunshine"),
    *(
        (template, "0f3a9c" * 6)
        for template in (
            '{"Authorization": "Token @"}',
            'auth=("me", "@")',
            'API_KEYS = ["@"]',
            'api_key: str = Field(default="@")',
            'os.environ.get("MY_API_KEY") or "@"',
            "- name: DB_PASSWORD\n  value: @",
        )
    ),
    ("It printed @.", "ghp_" + "a1" * 18),
]
TEXTS_WITHOUT_SECRETS = [
    '{"url":"https://shop.test","n":41,"owner":"bob@shop.test"}',
    "https://shop.test:8080,bob@shop.test",
    "https://host:8080/a@b",
    "task-specific-hyperparameter-search-results-final",
    "tokenizer = 'bert-base'; pad_token = '<|endoftext|>'; mask_token='[MASK]'",
    "PARTITION_KEY=customer_id\nMAX_TOKENS=10000000\nTEXT_KEY='review_text'\nPWD=/home/me",
    'df[["password", "email"]].sort_values(key=len)',
    "password    object\ntoken       int64\nsecret      0",
    "user,password,email\n",
    "def f(\n    api_key: str | None = None,\n    auth: httpx.Auth\n):\n    password = password1\n",
    'CLIENT_KEY="client_id"; ORDER_KEY="ORD-2024-0001"; df.agg({"password": "count"})',
    '{"account_key": 10234, "token": "state-of-the-art", "first_pass": "2024-01-01T10:00"}',
    "def login(password: str, api_key: Optional[str] = None):",
    "connect(password=password, api_key=args.key)\nf(\n    password=pw,\n    token=t\n)",
    'password = getpass("Password: ")\napi_key = os.environ["API_KEY"]\nself.secret = secret',
    'url = f"postgres://{user}:{password}@host"\nDB_PASS=${DB_PASS}\napi_key: <your key>',
    '{"token": "running", "key": "2024-01-01T00:00:00", "pass": true, "password": null}',
    "password_length = 12; token_count: 150000; first_pass = 'baseline_v2'; author='Ann-Marie'",
    "key='models/run_20240101/ckpt_000123.pt'; monkey='see-no-evil'; pass_rate: 0.93",
    "Invalid password: too short. The key is to pass tokens in order.",
    "class Login:\n    password: str\n    secret: SecretStr\n    if password:\n        pass\n",
]
COLUMN_NAMES = st.sampled_from(
    ["key", "token", "sort_key", "url", "owner", "pass_rate", "tokens", "n"]
)
CELL_VALUES = (
    st.from_regex(
        r"[a-z]{1,9}(_[a-z]{1,6})?|https://[a-z]{3}\.test|[a-z]{3}@shop\.test", fullmatch=True
    )
    | st.integers()
    | st.floats()
)


@pytest.mark.parametrize("value", ["postgres", "dummy-value-1"])
def test_secret_is_redacted_in_each_common_syntax(value):
    cases = [(template, value) for template in TEMPLATES] + TEMPLATES_WITH_SECRETS
    for template, secret in cases:
        assert Redactor()(template.replace("@", secret, 1)) == template.replace(
            "@", REDACTION_MARKER, 1
        )


def test_text_without_secrets_is_unchanged():
    for text in TEXTS_WITHOUT_SECRETS:
        assert Redactor()(text) == text


@given(rows=st.lists(st.dictionaries(COLUMN_NAMES, CELL_VALUES), max_size=4))
def test_tabular_data_without_secrets_is_unchanged(rows):
    csv_text = "\n".join(",".join(map(str, [*row, *row.values()])) for row in rows)
    for text in (json.dumps(rows, separators=(",", ":")), repr(rows), csv_text):
        assert Redactor()(text) == text


@given(secret_offset=st.integers(0, 45_000), write_size=st.integers(1, 5000))
def test_truncated_output_contains_no_part_of_a_secret(secret_offset, write_size):
    secret = "QZ" * 20
    redactor = Redactor()
    redactor.add_secret(secret)
    text = "." * secret_offset + secret + "." * (45_000 - secret_offset)
    output = OutputBuffer()
    for offset in range(0, len(text), write_size):
        output.write(text[offset : offset + write_size])
    assert set(secret).isdisjoint(output.get_text(redactor))
