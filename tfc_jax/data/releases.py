# ruff: noqa: E501
"""The benchmarks' pinned files, each with its size in bytes and its SHA-256."""

FEWREL_URL = (
    "https://raw.githubusercontent.com/thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data"
)
FEWREL_FILES = {
    "train_wiki": (14298985, "8e9e58a05d559be773cbe18a8d4a16ba17e6d397663f9f05a056f894a94b92c1"),
    "val_wiki": (3534147, "76bb44c2485b6faed358a3ce040eadafcc8a8835245cd7e6afc1bef672d4a0bf"),
    "val_semeval": (2203006, "fd79cf35481f6596c23b92cd3ded3265481f3027a4b78d99921104f8fe632eb5"),
    "val_pubmed": (432600, "fc0f13b534f6664fe0d8aec231d7590313bc6510d00dbc1b6746147f6a2b46e6"),
}
FEWREL_NAMES = (80278, "eeedd25512a8e4c2bc06b78009836d27de81807bcba6ed929debd5cd713c07ea")

CROSSRE_URL = (
    "https://raw.githubusercontent.com/mainlp/CrossRE/a58885fa760559d2dc9e176e730fe731f020d6f3"
)
CROSSRE_FILES = {
    "crossre_data/ai-dev": (202047, "52fa53bf57b51b63f49ee58420188e49c5bd04a34cd6e0b99089676b0ba2264a"),
    "crossre_data/ai-test": (237375, "2000a4011676319f9f3f3f6044e7de356b975d81979e080460e82c2273ed55cb"),
    "crossre_data/ai-train": (68685, "44d54f2669c2a41f613aac70095aed8a3b8f2e6befde454abb99bf97c77385d3"),
    "crossre_data/literature-dev": (273162, "2ada55425867b63613c07b79c0370139018978757509d6543c667826bad43c21"),
    "crossre_data/literature-test": (292338, "05ad994143df3d2f7185c47b0b268f08c106426133c17bf70124c0e713c49c4a"),
    "crossre_data/literature-train": (69630, "31e7290ae889ffb69b65d0eca37ba8c907bb1bd15da969cd19af5a67252d3fe4"),
    "crossre_data/music-dev": (295211, "dd046e83e655a11a6456ff13a9afd2e5bb9679419e643fc2924a3f1eec670830"),
    "crossre_data/music-test": (353073, "647d2edbb47d8793339bd6e21b88d3a4059f1464ca3e08597bf4bd333910a4b4"),
    "crossre_data/music-train": (78672, "b6229afa107f7b64a5fc7ceda09eaffa98bb30dae05d51aeb60eef5ab3e73500"),
    "crossre_data/news-dev": (83648, "e087bb168732b8e923e32bb4ee9b2ab582342f9962eaf9487e1a43d7e361f5e0"),
    "crossre_data/news-test": (103554, "0378cb359dfd37e0ac46d0488baf3809ae7a06dbbe99d19af570af9a2de41535"),
    "crossre_data/news-train": (52561, "a8e206fa6f1a449e9af0a85ed349bc98b82e89771b4735a1856044c744abcc97"),
    "crossre_data/politics-dev": (309675, "9ae8b87114774d0a78b6a9dcac0f434e59c38ba9fb243eaaff2f7df75ffa4fab"),
    "crossre_data/politics-test": (331510, "95e2432cd6aac170f17019ec96aea60bd2674a7a8583ce4d7d8aaf3c37e0d441"),
    "crossre_data/politics-train": (85242, "63061d1abd26e9a7f8ef84f9b6aba9c5a1c2f37697270666a3c33b5925b9f125"),
    "crossre_data/science-dev": (248630, "6a2b5ed08528b504ca7eefa7cec1354d3d2f7f3f0bebeb7f43f82bed077f4d45"),
    "crossre_data/science-test": (274679, "d1c0bace45532227b44de23121394bc660690b6f1e3c3f011f633eb2c9bd5a42"),
    "crossre_data/science-train": (70749, "1f860783dc2f05b09ac85447f523b6fafdddc6d861995994ac7bdcba9a01a5f6"),
    "crossre_extension/news-dev": (383402, "15cd793c7747f45d0b53d28b1e363bda78115281be77e50262221940bafa0b32"),
    "crossre_extension/news-test": (759000, "3bb71d203d16abd2c529ee7ce72c8ab95303a9d529b70132c93e0f1c9f09290c"),
    "crossre_extension/news-train": (56697, "55793432b9a14b5fb5bd04f801a223c4552aa2a2eb7ac5dae23116f810943c40"),
}  # fmt: skip
CROSSRE_SPLITS = {
    f"crossre_{part}": [name for name in CROSSRE_FILES if name.endswith(part)]
    for part in ("train", "dev", "test")
}
