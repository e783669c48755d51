// The choice of points is part of each format. It is the work of the ggml
// authors, who publish it under the MIT licence in ggml and in the gguf package
// (https://github.com/ggml-org/llama.cpp). The points here were read from
// version 0.19.0 of that package.
//
// A code has one of three or eight levels. So a point is a number in that base,
// whose lowest digit is the level of its first code, and each grid lists its
// points in rising order. Only the gaps between them are kept, starting at -1.
// The letters a to z are gaps of 1 to 26, and a dash adds 26 to the next gap.

#include "ndbridge/blocks/internal/gguf_grids.h"

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ndbridge::inline v1::internal {
namespace {

constexpr std::string_view kIq1Gaps =
    "abbbbbcebdbefbbhebdbeebdbdafbbbaefdbdbdbbbagfbbhebdbeebdbeffedbbdbbccbbd"
    "bkbbhfffddaofffbaahbbhbddaabaabbbbbbbicbbbbaabndlbfbbbcadbffbdkbdbeebdbe"
    "fdhebdbeebdbefbdeafhacfbdlbbbfebdbeebdbeffccebbbbeebdbjabdeafbfdbdbaclbb"
    "ecfbbbbbbbdbdfdaaaaaabbdhhbfbpbbheebdbbbdbhfbbhfdbeabacdecaabbbaabdbbfdb"
    "cabaabbacdbdbbaabbbbbbbbaaeaaaababbaabbbaabbaabaabaabbfbaahaabbddbaabbbc"
    "aaacbabaafccbhdldhfbbbbdbbaabbbffbjnbbdbcgaabdbaabaaddhcabbddbiggbgbbbbb"
    "bddbffdcjbdbeebbbbeffccebdbeebbbbefbdfgadfbbbbaaheebffebbcebdbefdbffebbc"
    "ebdbehbbfhaabdbbbfhfbdcclfffbdbdbacdbbjbcabbbbbbfebeffffeafebdhjbdbeebdb"
    "efbjebdbjbdbhcbdfjbdbfbbbfeebeaebdbjbdbefdbfebdbeebdbefdhldbbbbbbpdcddab"
    "bbdbaabbdbfbbbbaabaebbbbbdbbeaakfbbhfjbdddiejflcifbbbbaaeabbbbdbbbbeafca"
    "bdbbaabbddbbaabbabaaaacbaabdaabdbaabaebbbcceabbbbdbbbbcaababdbbdcddafbbh"
    "fcdegebdbdbbbffbbbffcacacabdbbdddbaaaabbbbacfbdbaadbbbppbbfbbddnjfbaabdb"
    "dbbdbdbdbaabfbhbfbcadbfbaabbaaaabdaabbbaabbaaaaaaaabbaabdbfbaabbddbdfbdb"
    "bhbdbbaabdbiebbcadiafbaaaaccbbbbaabaaabaaaaabaaaabbfbbbaabcbadbaaaabbaaa"
    "aababbaabbaaaaaaabaaaaaaaaaabaaaaabbacaaabaaaacbaabbaaabaacbababaaaaaaac"
    "caaaaaaaaaaaaabbacdbaaaabcdcbaaaeaabbdbdgebbbbaaaabbaagebbbbdfcabdbbaabf"
    "fbaabbaaaaaaaabbaabccccbaaaafhcgdadabfbaccaaadbbbbgcbaabblhbbfhfdaabbbbb"
    "cmhfbbbdbfacbfcccabfacdecbfdbldbkadhaacmfdhoabacbdbbbbbbbbaabaabbhacbbaa"
    "aabbbdfbbbcabnaabbabaabcbaabgbabcabacbaaeefeeaabdbbbbaaabadbcbbddbaabcbc"
    "obffjbdbfffehebfdfbbbbacaadbaabbddcaeefbacldambdbdbbdacggcbfdbdbjbdbeeab"
    "bbfebdbeebdbefbbbffbdbbbaaaebbfcebbfebdbeebdbkbdfebdbeebdbmdlbgcdbbdndlf"
    "dbdfbbacbdbaabaeaabbbbbbbbbhndbffbdaadcabdcefgdfbdbeebdbbcfbdfcbbdbeebdb"
    "eaebbhfbbbbbbdbbjjbfebdbeebdbefbbmbdbeebdbefdaaffdbfbbhaefbbbffbbbbdbbbb"
    "bbbdeabaabdbhbfbbdbbbffbdfhbbbbbbhbfhbkcbbddbhdhbbaaaabaabhbfaabdfbdbbaa"
    "baabcccabbaabbaaaaaaaabbaabccbdaaaabaabbbbbbfdcbebfbacababfbeadacaahbbfj"
    "bffddbbacdaifdbfhbbbbbbbaabbdbbbbbbaabdbacbbfbbdbdhiihbbbdbdlfbaambdbeeb"
    "dbefbbbkbdbeebdbeccbbbaobccbbbbjebcbmdbagddbefdbfebdbeebdbqffbfcabbbcaaa"
    "f-bbbbbbhbdbfbaabfdbbaabdbbpfdcbchbccbaacblddabcbbdbdbjbdbkbbbkbdbeebdbe"
    "hdccfhddbdbkembdbjbdbkbbmbdbeebdb";

constexpr std::string_view kIq2XxsGaps =
    "abbbbbbfbdbbbffdbfbflhbfdn-dllbr-jzbfjbfbdljbflfbdlntbjxbr-drfdbfldbfbvx"
    "x--dj--rbfjhrlfdnflrhj-vj-xfldlt-p-f-hn--pbfr-bzd--p-t-rbfvphb-xh-vb---b"
    "bfrn-n-bt---rxl-v----v-zbffdbffhdjbfrr-bhdxhxhj-dfl-jpvj--h---dbfrd-x-pd"
    "j--d-frfdfb-jfxz-t--r---bbx--v-l-pjf-f--h--h--zfrx-d-n--d-d-jd---hb-t---"
    "--d--------fbft-b-bll--l--tbfdnr-j-f-hvtr-l---d---j--vflf-tv-n--f-xtj---"
    "j------x-r-----p-hv-d--v---r----------d-v";

constexpr std::string_view kIq2XsGaps =
    "abbbbbbbbbbbbdbbbbbbbdbfbbbdbdbjbbbbbbbbbbfbbbdbffdbfrbbbdbfjbfdnhtbbbbb"
    "bbdbfbbbdbbdjbfrbbbdbfjbfjh-bbfndb-bxbbbbbbfdfbfflrhbbfr-bftrf-rdjbbbbbb"
    "bdbfbbbdbfhbbfrbbbdbfjbfrlbnbbdrr-jbbbdbfjbdblf-bbfr--blv-vbfbpltvd-t--p"
    "-pbbbbbbbfjbfrrjbfrfp-ft-hxdbfpb--b-bj-flp--hdfbjvtn--flxl-ldbtbbbbbbbdb"
    "fbbbbbbfdfbfrbbbdbfjbfrdphbfbnb--bbbbdbdbjbfrlpbflf-rjhvf-tbfrdhh-hjtfp-"
    "f--zbbbdbffdbfr-bbfdnb-z-d-xbbfjhrjrhf-vf-n-fvhlph-h-bjb----fxbfrlhltb--"
    "-xn-dpn--xrd-r---j-z-x--l-hh-hbbbdbfhbbfrbvbbbbdrjf-lr-jbpfdbfbbnrpt-d-t"
    "t-l-bfpvjbvh---r-hfhjdbfrnpxt-b--vttdzff--l-lb-r---l-n-l--h-f-jbdbjh-t-t"
    "f-hdbdt-br-j-n-----nttjbd-vff--bb-tb-lp";

constexpr std::string_view kIq2SGaps =
    "abbbbbbbbbbbbdbbbbbbbdbbbbbbbdbfddbbbbbbbbdbfbbbdbbbbdbdbfbbfbfbbbdbfhbb"
    "bbbdndddhhbbbbbbbdbbbbbbbbbbbbbbbfbbbbdbdbfbbbbbbbbbdbdbbbbbbbdbfbbbdbfj"
    "bbbbdndbdbfjbfrbbbdbbbbddbbbbbbbbdbfdhnbbfbbbdhdbdbfjhrjbhdbj-hlbbbbbbbd"
    "bbdbbbdbbbbbbbdbbddbdbfbbbbbbbbbbbbdbbbbbbbdbfbbbdbpbdbdfbfdfbpbfrbbbdbb"
    "bbdbdbbbbbbbdbfbbbdbfjbbbbbbbdbfbbbdbfjbfrdbdbfjbfrzbbbbbdbdhbbbdbfjbxbb"
    "bdbfjbfpvjfrn-nbbbdbbbbddbbfbbhfhdnbbfbbfhbbfbfjbfrhldbdfxbpdbbbbdbdbfbb"
    "bdbfjbfrdbdbfjbfnd-bbfrp-ldfbpbfzrbbf--fvl-blbtbbbbbbbbbbbdbbbbbbbbbbbfb"
    "fdbdbfbbbdbbbbbbfbbbbbbbdbfbbbdbfjbfbbbffdbdbfjbxbbbbbbbbbbbbdbbbbbbbdbf"
    "bbbdbfjbbbbbbbdbfbbbdbfhbbfrbbbdbfjbfrvfbdbbbbdbfbbbdbflfrbbbdbfjbfrnnbf"
    "r--bbbbdbbbbbbbdbbbbbbbdbfbbbdbpbbbbbbbdbfbbbdbfjbfrdbdbfjbfpb-bbbbbbbbd"
    "bfbbbdbfjbfrbbbdbfjbfr-bbfnd--bbbbdbfjbfhj-bbfr--bp-ptdbbdbbbdbfdbdbflfr"
    "bbbdbfjbfrpnfrn-fhdbdbfjbfr-bbfrhpnp--npbf-ntlz---f-rhbbbdbdbdfbfbbbdhdf"
    "bpbdbbbbdbfbbbdbpbfpbddbbpbf-tbbbbbbbdhbbbdbfjbfrbbbdbfjbfrhtbfpb--bdfbp"
    "bf-lhbxv-zvblrhbdbbbbffbbbdbfjbfrdfbpbfh-lbfr-xdbbbdbfjbfrnnbfr-pdh-fp-h"
    "bfnd-zb-hd----brdddhfbbf-lf-bv-hfldb-ddbpdbfr-hnfp---x-zp-x-tt-bbjbd-jt";

constexpr std::string_view kIq3XxsGaps =
    "abbebdabgiybdbebgdcbgklhbbegbgbdjfndfabk-isteklbdfsp-ywtdbunpbebgbebbkax"
    "bggb-ubebgg-hfbnimpkd-i-ndrsl--yn-fbgbebdci-ebbcbgg-adahbgfabmamtgd-rd-g"
    "nxtj-a--qbkw-bgbgbumefbnikb-abemupor--iosffl-a-eru-nutknbld--ytoapfq-d-e"
    "-kk-gnu--ycbn-xwwhfpw-en-fh-o-ckd-ihw---a-rn-xpbn-c-f-d-k-jf--r-g-k-w-nn"
    "-xbbarp-rj-p-aevmnu-gp-ebr--p";

constexpr std::string_view kIq3SGaps =
    "aaacbaaabbbadfebcbbbebgccaaabdadccdbdgmdefadbacccdcdfcbbbmchfdcbgbcfdbmb"
    "dckdbcffcfojblbdefdboekcbnqogbblbdemdtaabdabbbabgcbnbcifabcbdegcfgbnfbjc"
    "badffcjcjgccacffadeqfkbebmbgdbdugcfgbo-mdcmb-abebgldqfhabbbabbbcbdabgbbc"
    "bmacbcbfcdccdcfgxccjbegbjdjcdbcdibebgfnkficgcdycgeimakmhbej-bdtdmbkezgbb"
    "bcgbbebcbjfhbbgebmpjdbjfjblygdebdaibdfnhfedgqfdmgbkejjmss-fbmbk-idffdccg"
    "gpjebbgfeffdtbeedjeocflebebgd-ibrkaylbj-gyqtxekkfyfdfndcclfebbegi-ffijef"
    "mweaomelffcljl-jlsb--c-fbn--cbblbuppg-cvrfkefhleo--anoncytu-a-ob--adcibl"
    "blfpgkob-bcdfcgqyxcnvdfex-pp-fw-m";

template <class Point, size_t kBase>
void ListPoints(std::string_view gaps, const int8_t (&levels)[kBase],
                Point* points) {
  int number = -1;
  for (const char gap : gaps) {
    number += gap == '-' ? 26 : gap - 'a' + 1;
    if (gap == '-') continue;
    Point point = 0;
    for (size_t i = 0, rest = number; i < sizeof point; ++i, rest /= kBase)
      point |= Point{static_cast<uint8_t>(levels[rest % kBase])} << 8 * i;
    *points++ = point;
  }
}

}  // namespace

GgufGrids::GgufGrids() {
  constexpr int8_t kIq2Levels[] = {8, 25, 43};
  ListPoints(kIq1Gaps, {-7, 1, 9}, iq1);
  ListPoints(kIq2XxsGaps, kIq2Levels, iq2_xxs);
  ListPoints(kIq2XsGaps, kIq2Levels, iq2_xs);
  ListPoints(kIq2SGaps, kIq2Levels, iq2_s);
  ListPoints(kIq3XxsGaps, {4, 12, 20, 28, 36, 44, 52, 62}, iq3_xxs);
  ListPoints(kIq3SGaps, {1, 3, 5, 7, 9, 11, 13, 15}, iq3_s);
}

const GgufGrids& GgufGrids::Get() {
  static const GgufGrids kGrids;
  return kGrids;
}

}  // namespace ndbridge::inline v1::internal
