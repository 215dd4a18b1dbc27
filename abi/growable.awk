# Two structs may grow at the end: the options carry their own size, and only the library makes a
# removal. abidiff can excuse that only by excusing every change to them, so this cuts them back
# to the numbers of fields in the file `known`, and writes their whole numbers to `counts`.
BEGIN {
    while ((getline < known) > 0) limit[$1] = $2
    RS = ";"
}
match($0, /kvcache_(options|removal)_t [{]/) { name = substr($0, RSTART, RLENGTH - 2); fields = 0 }
name && /[}]/ { print name, fields > counts; name = "" }
name && ++fields > limit[name] && limit[name] { next }
NF { print $0 ";" }
