# cmake -DINPUT=descriptors.pb -DOUTPUT=descriptors.c -P embed.cmake: defines what descriptors.h declares.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
file(WRITE ${OUTPUT}
  "#include \"proto/descriptors.h\"\n"
  "const uint8_t pl_descriptor_set[] = {${bytes}};\n"
  "const size_t pl_descriptor_set_bytes = sizeof pl_descriptor_set;\n")
