/* string_formats.c: each format as an expression, after the grammar in its RFC. Where validators in wide use
 * are stricter than the RFC, so is the expression. */
#include "coordinator/grammar/regex/string_formats.h"

#include "coordinator/grammar/regex/speller_state.h"

/* clang-format off */
#define HEX "[0-9A-Fa-f]"

/* RFC 3339, less the year 0 and leap seconds, which Python has no values for. */
#define YEAR "(000[1-9]|00[1-9]\\d|0[1-9]\\d\\d|[1-9]\\d\\d\\d)"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(\\d\\d" FOURTH "|" FOURTH "00)"
#define MONTH_AND_DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d+)?([Zz]|[+-]" HOUR_AND_MINUTE ")"
#define DURATION_TIME "T\\d+(H(\\d+M(\\d+S)?)?|M(\\d+S)?|S)"
#define DURATION "P(\\d+(Y(\\d+M(\\d+D)?)?|M(\\d+D)?|D)(" DURATION_TIME ")?|" DURATION_TIME "|\\d+W)"

/* RFC 1123. A label with two hyphens after its second character would have to be valid Punycode. */
#define ALNUM "[A-Za-z0-9]"
#define LDH "[A-Za-z0-9-]"
#define LABEL ALNUM "(" LDH "{0,2}" ALNUM "|" LDH "(" ALNUM LDH "|-" ALNUM ")" LDH "{0,58}" ALNUM ")?"
#define HOSTNAME "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"

/* RFC 5321, less quoted names and literal addresses. The domain has a dot. */
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define SUBDOMAIN ALNUM "+(-+" ALNUM "+)*"
#define EMAIL ATOM "(\\." ATOM ")*@" SUBDOMAIN "(\\." SUBDOMAIN ")+"

/* RFC 3986, and with `more` characters RFC 3987. */
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
#define GROUPS(count) "(" H16 ":){" count "}"
#define UP_TO(count) "(" GROUPS("0," count) H16 ")?::"
#define IPV6 "((" GROUPS("6") "|::" GROUPS("5") "|" UP_TO("0") GROUPS("4") "|" UP_TO("1") GROUPS("3") "|" \
             UP_TO("2") GROUPS("2") "|" UP_TO("3") GROUPS("1") "|" UP_TO("4") ")(" H16 ":" H16 "|" IPV4 ")|" \
             UP_TO("5") H16 "|" UP_TO("6") ")"
#define UCS "\\xA0-\\uD7FF\\uF900-\\uFDCF\\uFDF0-\\uFFEF\\U00010000-\\U0001FFFD\\U00020000-\\U0002FFFD"
#define URI_CHARACTER(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define AUTHORITY(more) "(" URI_CHARACTER(":" more) "*@)?(\\[" IPV6 "\\]|" URI_CHARACTER(more) "*)(:\\d*)?"
#define SEGMENTS(more) "(/" URI_CHARACTER(":@/" more) "*)?"
#define NETWORK_PATH(more) "//" AUTHORITY(more) SEGMENTS(more)
#define LOCAL_PATH(more) "/?(" URI_CHARACTER(":@" more) "+" SEGMENTS(more) ")?"
#define RELATIVE_PATH(more) "(/" URI_CHARACTER(":@" more) "+|" URI_CHARACTER("@" more) "+)" \
                            SEGMENTS(more) "|/?"
#define QUERY_AND_FRAGMENT(more) "(\\?" URI_CHARACTER(":@/?" more) "*)?(#" URI_CHARACTER(":@/?" more) "*)?"
#define URI(more) SCHEME "(" NETWORK_PATH(more) "|" LOCAL_PATH(more) ")" QUERY_AND_FRAGMENT(more)
#define URI_REFERENCE(more) "((" SCHEME ")?" NETWORK_PATH(more) "|" SCHEME LOCAL_PATH(more) "|" \
                            RELATIVE_PATH(more) ")" QUERY_AND_FRAGMENT(more)

/* RFC 6570. Python's checker takes prefixes of up to three digits. */
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,2}|\\*)?"
#define URI_TEMPLATE "([!#$&(-;=?-\\[\\]_a-z~" UCS "]|%" HEX HEX "|" \
                     "\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"

/* RFC 6901. Python's checker takes no digit after a 0 in the number of levels. */
#define JSON_POINTER "(/([^~]|~[01])*)?"
#define RELATIVE_JSON_POINTER "(0|[1-9]+0?)(#|" JSON_POINTER ")"

/* Expressions that both Python and ECMA-262 compile, with groups up to four deep. */
#define REGEX_ESCAPE "\\\\[dDsSwWfnrtv^$\\\\.*+?()\\[\\]{}|/]"
#define REGEX_MEMBER "([^\\\\\\[\\]^-]|" REGEX_ESCAPE "|\\\\-|a-[b-z]|A-[B-Z]|0-[1-9]|1-[2-9])"
#define REGEX_ATOM "[^\\\\^$*+?()\\[\\]{}|]|" REGEX_ESCAPE "|\\[\\^?" REGEX_MEMBER "+-?\\]"
#define REGEX_COUNTS "[1-9]?\\d,?|0,\\d|1,[1-9]|2,[2-9]|3,[3-9]|4,[4-9]|5,[5-9]|" \
                     "6,[6-9]|7,[7-9]|8,[89]|\\d,[1-9]\\d\\d?"
#define REGEX_OF(group) "((" REGEX_ATOM group ")(([*+?]|\\{(" REGEX_COUNTS ")\\})[?]?)?|[|^$]|\\\\[bB])*"
#define REGEX_AROUND(inner) REGEX_OF("|\\((\\?:)?" inner "\\)")
#define REGEX REGEX_AROUND(REGEX_AROUND(REGEX_AROUND(REGEX_AROUND(REGEX_OF("")))))

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", DATE},
    {"date-time", DATE "[Tt]" TIME},
    {"duration", DURATION},
    {"email", EMAIL},
    {"hostname", HOSTNAME},
    {"idn-email", EMAIL}, /* Which other characters a name may have depends on their neighbours. */
    {"idn-hostname", HOSTNAME},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"iri", URI(UCS)},
    {"iri-reference", URI_REFERENCE(UCS)},
    {"json-pointer", JSON_POINTER},
    {"regex", REGEX},
    {"relative-json-pointer", RELATIVE_JSON_POINTER},
    {"time", TIME},
    {"uri", URI("")},
    {"uri-reference", URI_REFERENCE("")},
    {"uri-template", URI_TEMPLATE},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"},
};
/* clang-format on */

pl_format_result pl_string_format_term(pl_speller *s, pl_slice name, pl_spelling spelling, pl_term *out) {
    for (size_t i = 0; i < PL_COUNT(formats); i++) {
        if (!pl_slice_is(name, formats[i].name)) continue;
        *out = pl_builtin_regex_term(s, formats[i].pattern, spelling);
        return PL_FORMAT_BUILT;
    }
    return PL_FORMAT_UNKNOWN;
}
