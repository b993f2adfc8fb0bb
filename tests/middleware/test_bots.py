import pytest
from crawleruseragents import CRAWLER_USER_AGENTS_DATA

from stillframe.middleware import Bot, Kind, identify
from stillframe.middleware.bots import MARKS
from tests.middleware.support import CHROME, GOOGLEBOT

ANDROID = "Mozilla/5.0 (Linux; Android 14; {}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Mobile Safari/537.36"
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148"


@pytest.mark.parametrize(
    ("user_agent", "name", "kind"),
    [
        (GOOGLEBOT, "Googlebot", "search"),
        (GOOGLEBOT.upper(), "Googlebot", "search"),
        (f"{ANDROID.format('Nexus 5X')} (compatible; Google-InspectionTool/1.0;)", "Google-InspectionTool", "search"),
        ("Mozilla/5.0 (compatible; YandexImages/3.0; +http://yandex.com/bots)", "YandexBot", "search"),
        ("Mozilla/5.0 (compatible; Yeti/1.1; +https://naver.me/spd)", "Naver", "search"),
        ("facebookexternalhit/1.1 Facebot Twitterbot/1.0", "Facebook", "social"),
        ("TelegramBot (like TwitterBot)", "TelegramBot", "social"),
        ("WhatsApp/2.23.20.0 A", "WhatsApp", "social"),
        ("Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko; compatible; GPTBot/1.2)", "GPTBot", "ai"),
        ("Mozilla/5.0 (compatible; Claude-User/1.0; +Claude-User@anthropic.com)", "Claude-User", "ai"),
        ("Screaming Frog SEO Spider/21.0", "Screaming Frog", "seo"),
        ("Mozilla/5.0 (compatible; DeepSeekBot/1.0)", "DeepSeekBot", "ai"),
        ("Mozilla/5.0 (compatible; DataForSeoBot/1.0)", "DataForSeoBot", "seo"),
    ],
)
def test_a_bot_has_a_name_and_a_kind(user_agent, name, kind):
    assert identify(user_agent) == Bot(name, Kind(kind))


@pytest.mark.parametrize(
    "user_agent",
    [
        "",
        CHROME,
        ANDROID.format("CUBOT KINGKONG 9"),
        ANDROID.format("K") + " MetaIAB Facebook",
        ANDROID.format("K") + " YandexSearch/24.10 YaBrowser/24.10",
        ANDROID.format("K") + " (Ecosia android@140.0)",
        ANDROID.format("K") + " SogouMobileBrowser/5.28",
        ANDROID.format("K") + " DaumApps/8.1 DaumDevice/mobile",
        ANDROID.format("KFMAWI") + " Silk/130.4",
        f"{IPHONE} Instagram 350.0 (iPhone16,2; iOS 18_1)",
        f"{IPHONE} NAVER(inapp; search; 2000; 12.8.5)",
        f"{IPHONE} [Pinterest/iOS]",
        f"{IPHONE} [FBAN/FBIOS;FBAV/490.0]",
        f"{IPHONE} Flipboard/4.3 Viber/23.0 Snapchat/13.0 [LinkedInApp]/9.30 DuckDuckGo/7",
        "curl/8.5.0",
        "python-requests/2.32",
        "Mozilla/5.0+(compatible; UptimeRobot/2.0; http://www.uptimerobot.com/)",
        "Stripe/1.0 (+https://stripe.com/docs/webhooks)",
        "x" * 100_000 + GOOGLEBOT,
    ],
    ids=lambda user_agent: user_agent[-40:],
)
def test_people_monitors_and_libraries_are_not_bots(user_agent):
    assert identify(user_agent) is None


def test_no_http_library_in_the_public_list_is_a_bot():
    libraries = [entry for entry in CRAWLER_USER_AGENTS_DATA if entry.get("tags") == ["http-library"]]
    agents = [agent for entry in libraries for agent in entry["instances"] if "bot" not in agent.lower()]
    assert len(agents) > 50
    assert [agent for agent in agents if identify(agent)] == []


def test_no_mark_hides_another():
    assert {mark: identify(f"Mozilla/5.0 (compatible; {mark})") for mark in MARKS} == MARKS
