#include "coordinator/util/json_events.h"

#include <cstdlib>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

namespace {

/* RapidJSON's reader cannot survive a failed allocation, so its allocator returns one block that is always
 * large enough. */
struct Scratch {
    char *block = nullptr;

    void *Realloc(void *, size_t, size_t) const {
        return block;
    }
    static void Free(void *) {}
};

struct Text : rapidjson::MemoryStream {
    using MemoryStream::MemoryStream;
    bool inside_pair = false; /* the next escape is the second half of a surrogate pair */

    bool low_surrogate_follows() const {
        if (end_ - src_ < 6 || src_[0] != '\\' || src_[1] != 'u') return false;
        const char digits[] = {src_[2], src_[3], src_[4], src_[5], '\0'};
        return strtoul(digits, nullptr, 16) >> 10 == 0xDC00 >> 10;
    }
};

struct Handler : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
    pl_json_listener *listener = nullptr;
    void *context = nullptr;

    bool report(pl_json_event event, const char *text = "", size_t size = 0) const {
        return listener(context, event, text, size);
    }
    bool Null() {
        return report(PL_JSON_NULL);
    }
    bool Bool(bool truth) {
        return report(truth ? PL_JSON_TRUE : PL_JSON_FALSE);
    }
    bool RawNumber(const char *text, rapidjson::SizeType size, bool) {
        return report(PL_JSON_NUMBER, text, size);
    }
    bool String(const char *text, rapidjson::SizeType size, bool) {
        return report(PL_JSON_STRING, text, size);
    }
    bool Key(const char *text, rapidjson::SizeType size, bool) {
        return report(PL_JSON_KEY, text, size);
    }
    bool StartObject() {
        return report(PL_JSON_OBJECT);
    }
    bool StartArray() {
        return report(PL_JSON_ARRAY);
    }
    bool EndObject(rapidjson::SizeType) {
        return report(PL_JSON_END);
    }
    bool EndArray(rapidjson::SizeType) {
        return report(PL_JSON_END);
    }
};

using Reader = rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, Scratch>;

} // namespace

/* A client that has cut a string inside an emoji sends half of a surrogate pair. The reader has no flag to
 * allow that, so its function that reads an escape's digits is specialised to give U+FFFD instead. */
template <>
template <>
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): RapidJSON's names are not ours
unsigned Reader::ParseHex4(Text &text, size_t offset) {
    unsigned unit = ParseHex4(static_cast<rapidjson::MemoryStream &>(text), offset);
    bool ends_pair = text.inside_pair;
    text.inside_pair = unit >> 10 == 0xD800 >> 10 && text.low_surrogate_follows();
    bool is_surrogate = unit >= 0xD800 && unit <= 0xDFFF;
    return is_surrogate && !text.inside_pair && !ends_pair ? 0xFFFD : unit;
}

pl_json_fault pl_json_walk(const char *text, size_t size, char *scratch, pl_json_listener *listener,
                           void *context) {
    constexpr unsigned flags = rapidjson::kParseValidateEncodingFlag | rapidjson::kParseNanAndInfFlag |
                               rapidjson::kParseNumbersAsStringsFlag;
    Scratch memory{scratch};
    Reader reader(&memory, size + 1);
    Text stream(text, size);
    Handler handler;
    handler.listener = listener;
    handler.context = context;
    rapidjson::ParseResult result = reader.Parse<flags>(stream, handler);
    /* The reader takes a NUL byte for the end of the text. */
    if (result && stream.Tell() < size)
        result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
    return {result ? nullptr : rapidjson::GetParseError_En(result.Code()), result.Offset()};
}
