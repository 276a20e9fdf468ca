"""English function words, and the pieces that the default tokeniser cuts contractions into."""

_BY_KIND = {
    "determiners": "a an the this that these those each every either neither some any no all both few many "
    "much more most less least other another such several own same",
    "pronouns": "i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his "
    "himself she her hers herself it its itself they them their theirs themselves who whom whose which what "
    "someone something anyone anything everyone everything nobody nothing none",
    "auxiliaries": "be am is are was were been being have has had having do does did doing can cannot could "
    "may might must shall should will would",
    "prepositions": "about above across after against along among around as at before behind below beside "
    "between beyond by down during for from in inside into of off on onto out over per since through to "
    "toward towards under until up upon via with within without",
    "conjunctions": "and or but nor so yet if unless because although though while whereas whether than",
    "adverbs": "not when where why how here there then now again also already always never ever often only "
    "just still even very too quite rather however thus therefore once",
    "contractions": "s t d m ll re ve aren couldn didn doesn don hadn hasn haven isn shouldn "
    "wasn weren wouldn",
}
ENGLISH = tuple(word for words in _BY_KIND.values() for word in words.split())
