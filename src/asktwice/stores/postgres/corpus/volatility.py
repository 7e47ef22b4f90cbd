"""What a filter or a policy reads that no snapshot fixes, such as now(). A doubt costs only time, so it counts."""

import re

from asktwice.stores.postgres.catalog.plans import nodes, texts
from asktwice.stores.postgres.connection.transaction import Plan, Transaction

# Functions, operators and casts. Of the stable built-in functions, only those that ask about the time or the
# connection can differ.
_ROUTINES = """
    WITH unsteady AS (
        SELECT oid, proname, pronamespace <> 'pg_catalog'::regnamespace AS added FROM pg_catalog.pg_proc
        WHERE provolatile <> 'i' AND proname <> 'to_timestamp' AND (
            provolatile = 'v' OR pronamespace <> 'pg_catalog'::regnamespace
            OR proname ~ '^(now|age|.*_timestamp|pg_(?!has_role).*|txid_.*|inet_.*|.*_to_xml.*)$'))
    SELECT proname || '()' AS name FROM unsteady WHERE proname = ANY ($1::name[])
    UNION SELECT 'the operator ' || oprname FROM pg_catalog.pg_operator
        WHERE oprname = ANY ($2::name[]) AND oprcode::oid IN (SELECT oid FROM unsteady WHERE added)
    UNION SELECT 'a cast to ' || target FROM pg_catalog.pg_cast, pg_catalog.format_type(casttarget, NULL) AS target
        WHERE castfunc IN (SELECT oid FROM unsteady WHERE added) AND pg_catalog.strpos($3::text, ')::' || target) > 0
    ORDER BY 1"""
# What a later snapshot may read otherwise: a body that can be replaced, a setting, a right or a dictionary.
_REPLACEABLE = """
    WITH loose AS (
        SELECT proc.oid, proname FROM pg_catalog.pg_proc proc JOIN pg_catalog.pg_language lang ON lang.oid = prolang
        WHERE CASE WHEN pronamespace <> 'pg_catalog'::regnamespace THEN lanname NOT IN ('c', 'internal')
                   ELSE proname ~ '^(current_|has_|pg_|row_security|to_reg|ts_|.*to_ts|.*_description$)' END)
    SELECT proname || '()' AS name FROM loose WHERE proname = ANY ($1::name[])
    UNION SELECT 'the operator ' || oprname FROM pg_catalog.pg_operator JOIN loose ON loose.oid = oprcode::oid
        WHERE oprname = ANY ($2::name[]) AND oprnamespace <> 'pg_catalog'::regnamespace
    UNION SELECT 'a cast to ' || target FROM pg_catalog.pg_cast, pg_catalog.format_type(casttarget, NULL) AS target
        WHERE (castfunc IN (SELECT oid FROM loose) OR target ~ '^reg')
          AND pg_catalog.strpos($3::text, '::' || target) > 0
    ORDER BY 1"""
_LITERAL = re.compile(r"'(?:[^']|'')*'")
_CALL = re.compile(r'(?:"((?:[^"]|"")+)"|([\w$]+))\(')
_OPERATOR = re.compile(r"[-+*/<>=~!@#%^&|`?]+")
_CLOCK = re.compile(r"\b(?:CURRENT_DATE|CURRENT_TIME|CURRENT_TIMESTAMP|LOCALTIME|LOCALTIMESTAMP)\b")
# A cast that the planner could not fold. What it is given may be the text 'now' or 'today'.
_CAST_TO_TIME = re.compile(r"\)::(date|time(?:stamp)?|(?:date|ts|tstz)(?:multi)?range)\b")


def volatile_inputs(transaction: Transaction, plan: Plan) -> list[str]:
    text = _LITERAL.sub("''", " ".join(texts(plan)))
    casts = [f"a cast to {name}" for name in _CAST_TO_TIME.findall(text)]
    foreign = ["a foreign table" for node in nodes(plan) if node["Node Type"] == "Foreign Scan"]
    return list(dict.fromkeys([*_routines(transaction, _ROUTINES, text), *_CLOCK.findall(text), *casts, *foreign]))


def outside_inputs(transaction: Transaction, plan: Plan, vetted: set[str]) -> list[str]:
    """Those too that one snapshot fixes, and the next need not. `vetted` gathers the plans that had none."""
    text = _LITERAL.sub("''", " ".join(texts(plan)))
    if (alike := re.sub(r"\b\d+\b", "0", text)) in vetted:
        return []
    found = [*volatile_inputs(transaction, plan), *_routines(transaction, _REPLACEABLE, text)]
    vetted.update([] if found else [alike])
    return found


def _routines(transaction: Transaction, statement: str, text: str) -> list[str]:
    called = [quoted.replace('""', '"') or bare for quoted, bare in _CALL.findall(text)]
    return [record["name"] for record in transaction.records(statement, called, _OPERATOR.findall(text), text)]
